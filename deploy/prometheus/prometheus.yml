global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: trainer
    static_configs: [{targets: ["trainer:9400"]}]

  # Compose gives the name one address for each replica.
  - job_name: denoiser
    dns_sd_configs: [{names: [denoiser], type: A, port: 9400, refresh_interval: 5s}]

  - job_name: evaluator
    dns_sd_configs: [{names: [evaluator], type: A, port: 9400, refresh_interval: 5s}]
