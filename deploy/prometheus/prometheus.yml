global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for each fleet. Its orchestrators all report the same figures, so take their max.
  - job_name: toolrelay
    authorization:
      credentials_file: /tmp/toolrelay-key # docker-compose.yml writes it.
    dns_sd_configs:
      - names: [orchestrator]
        type: A
        port: 8000
        refresh_interval: 5s
