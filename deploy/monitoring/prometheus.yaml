# Scrape every server. Each gives the same figures for jobs, queues and nodes, so take their max, not their sum.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: jobtracker
    scheme: https
    tls_config: {ca_file: ca.pem}
    authorization: {credentials_file: prometheus.token}
    static_configs:
      - targets: ["host1:8021", "host2:8021", "host3:8021"]
