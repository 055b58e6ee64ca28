global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: demur
    static_configs:
      - targets: ["demur:8000"]
  - job_name: vllm
    static_configs:
      - targets: ["vllm:8000"]
