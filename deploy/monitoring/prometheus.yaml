global:
  scrape_interval: 5s

scrape_configs:
  - job_name: weft
    static_configs:
      - targets: ["weft:8000"]
