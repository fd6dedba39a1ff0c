# Scrapes a cluster that has ACLs and TLS. Without them, drop `authorization`, `scheme` and `tls_config`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # Prometheus keeps the label `job` for this name, so corral's arrives as `exported_job`, as Nomad's does.
  - job_name: corral
    metrics_path: /v1/metrics
    params:
      format: [prometheus]
    authorization:
      credentials_file: corral.token  # a token with the policy in policy.hcl
    scheme: https
    tls_config:
      ca_file: ca.pem
    static_configs:
      # Every server, since any of them can become the leader.
      - targets: [server-1.example.com:4646, server-2.example.com:4646, server-3.example.com:4646]
        labels: {role: server}
      - targets: [node-1.example.com:4646, node-2.example.com:4646]
        labels: {role: node}
