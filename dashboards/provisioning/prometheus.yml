# A complete Prometheus configuration for one host. docs/fleet.md extends it to a fleet.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - ../*.rules.yml
alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]
scrape_configs:
  - job_name: cmwatch
    static_configs:
      - targets: ["127.0.0.1:10987"]
