"""The image, under crun in the guest, with what the rendered chart gives each container."""
import json
import os
import subprocess
import tarfile

import pytest
import yaml

from lab.guest import Guest
from pod_bundles import write_bundles
from support import ROOT, VERSION, Metrics

CHART = ROOT / "packaging/chart"


@pytest.fixture(scope="module")
def image(directory, packages):
    """Unpacks the image of the chart's version, and returns its configuration. CMWATCH_IMAGE names a built one."""
    if "CMWATCH_IMAGE" not in os.environ:
        subprocess.run([ROOT / "packaging/build-image", packages], check=True)
    with tarfile.open(os.environ.get("CMWATCH_IMAGE", packages / "cmwatch-image.tar")) as archive:
        archive.extractall(directory / "layout")
    subprocess.run(["umoci", "unpack", "--image", f"{directory}/layout:{VERSION}", directory / "image"], check=True)

    def blob(descriptor):
        return json.loads((directory / "layout/blobs" / descriptor["digest"].replace(":", "/")).read_text())

    (manifest,) = json.loads((directory / "layout/index.json").read_text())["manifests"]
    return blob(blob(manifest)["config"])["config"]


@pytest.fixture(scope="module")
def seen(directory, image, kubernetes):
    """{section: text}"""
    for name, value in ("default", "prober.enabled=true"), ("privileged", "kernelProbe.privileged=true"):
        rendered = subprocess.check_output([kubernetes / "helm", "template", "cmwatch", CHART, "--set", value])
        write_bundles(list(filter(None, yaml.safe_load_all(rendered))), image, directory / name)
    with Guest(readable=[directory]).start(f"tests/slow/under-crun {directory}") as machine:
        status = machine.wait(600)
        log = machine.log()
    print(log)
    assert status == 0, log[-8000:]
    return dict(section.split("\n", 1) for section in log.split("@@ ")[1:])


def test_only_the_kernel_probe_is_root_or_holds_a_capability(seen):
    for container in "agent", "prober":
        assert seen[container].split() == ["Uid:", *["65532"] * 4, "CapEff:", "0" * 16]
    assert int(seen["kernel-probe"].split()[-1], 16).bit_count() == 6


def test_a_destroy_hang_is_attributed_to_its_pod(seen):
    assert "timed out" in seen["kernel log"]
    assert {(each["process"], each["workload"], each["device"], each["cause"])
            for each in json.loads(seen["status"])["stuck"]} == {("ucmatose", "pod:ml/train-0", "rxe0", "kernel")}
    assert [each["blame"] for each in json.loads(seen["status"])["faults"]] == ["local_device"]
    assert "pod:ml/train-0" in seen["incident"] and "cm_destroy_id" in seen["incident"]


def test_the_agent_names_a_pod_that_is_older_than_it(seen):
    """Only netlink shows that connect, and the agent's container has no /var/log/pods."""
    assert [each["workload"] for each in json.loads(seen["older"])["pending"]] == ["pod:storage/older"]


def test_only_the_kernel_log_needs_a_privileged_container(seen):
    sources = {"lttng", "tracefs", "kprobe", "sysfs", "netlink"}
    metrics = Metrics(seen["metrics"])
    assert set(metrics.by("cmwatch_source_up", "source")) == sources
    for signal in "connections", "destroy_timeouts", "messages", "sends", "ports":
        assert metrics("cmwatch_coverage", signal=signal) == 2
    assert set(Metrics(seen["privileged"]).by("cmwatch_source_up", "source")) >= {"kmsg"}


def test_the_prober_echoes(seen):
    assert Metrics(seen["probe"])("probe_success") == 1, seen["probe"]


def test_a_stopped_kernel_probe_leaves_nothing(seen):
    assert "cmwatch" in seen["instances while running"]
    assert seen["left in tracefs"] == ""


def test_a_restarted_agent_sees_again_and_keeps_its_evidence(seen):
    for source in "tracefs", "lttng":
        assert Metrics(seen["restarted"])("cmwatch_source_up", source=source) == 1
    assert "incident.json" in seen["restarted"]
