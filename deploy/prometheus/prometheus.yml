# An example, for services on this machine. Workers and schedulers need http.probe_port.
global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: streamrec
    static_configs:
      - targets: ["127.0.0.1:8081", "127.0.0.1:8082"]

  - job_name: streamrec-serve
    # With http.token set:
    # authorization: {credentials_file: /etc/prometheus/streamrec-token}
    static_configs:
      - targets: ["127.0.0.1:8080"]
