# Nobody is told of an alert until you add a receiver below. Then: docker compose restart alertmanager
route:
  receiver: warning
  group_by: [alertname]
  routes:
    - matchers: [severity="page"]
      receiver: page

# https://prometheus.io/docs/alerting/latest/configuration/ also has email, PagerDuty, Slack and more.
receivers:
  - name: page # should wake someone
    # webhook_configs:
    #   - url: https://pager.example/m2a
  - name: warning # can wait for the morning
