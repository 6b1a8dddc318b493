apiVersion: 1

providers:
  - name: Weft
    type: file
    options:
      path: /etc/grafana/dashboards
