# Prometheus and Grafana, for the compose files to include. `--profile monitoring` starts them.

x-service: &service
  profiles: [monitoring]
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone who reaches the port may look, and nobody can sign in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/weft.json
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/weft.yaml:ro
      - ./grafana-provider.yaml:/etc/grafana/provisioning/dashboards/weft.yaml:ro
      - ./dashboard.json:/etc/grafana/dashboards/weft.json:ro

volumes:
  prometheus:
