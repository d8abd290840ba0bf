global:
  scrape_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: slaterank
    static_configs:
      - targets: ["one:8086", "two:8086"]  # port N+6 of each replica
