apiVersion: v2
name: cmwatch
description: Which RDMA connections fail or hang, whose fault it is, and whose pod it hits
type: application
version: 0.2.0  # Helm reads no other file, so a test compares this with meson.build
kubeVersion: ">=1.30.0-0"  # for appArmorProfile
