apiVersion: 1
providers:
  - name: m2a
    options:
      path: /dashboards
