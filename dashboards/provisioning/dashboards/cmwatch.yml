# Copy to /etc/grafana/provisioning/dashboards/. Change the path if cmwatch is not installed under /usr.
apiVersion: 1
providers:
  - name: cmwatch
    folder: RDMA
    type: file
    options:
      path: /usr/share/cmwatch/dashboards/grafana
