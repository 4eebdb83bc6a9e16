global:
  scrape_interval: 5s

scrape_configs:
  - job_name: opd
    static_configs:
      - targets: ["exporter:9464"]
