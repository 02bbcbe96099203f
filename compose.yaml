# List your cameras in cameras/cameras.csv, or write only its header, `stream,source`. Then:
# M2A_API_KEY=a-long-secret docker compose up
name: m2a

services:
  m2a:
    build: .
    image: m2a
    environment:
      M2A_API_KEY: ${M2A_API_KEY:?set M2A_API_KEY to a secret of your choice}
      M2A_CAMERA_KEY: ${M2A_CAMERA_KEY:-}
      M2A_OPEN_METRICS: "true"
      # For several models, each of these takes a line of NAME=VALUE for each.
      M2A_MODEL: ${M2A_MODEL:-}
      M2A_LAYOUT: ${M2A_LAYOUT:-}
      M2A_LABELS: ${M2A_LABELS:-}
      M2A_CALIBRATION: ${M2A_CALIBRATION:-}
      M2A_CLASSIFIER: ${M2A_CLASSIFIER:-}
      M2A_CAMERAS: /cameras/cameras.csv
      M2A_CAMERA_CA: ${M2A_CAMERA_CA:-}
      M2A_TIMEZONE: ${M2A_TIMEZONE:-}
      M2A_ON_CHANGE: ${M2A_ON_CHANGE:-}
      M2A_HOLD: ${M2A_HOLD:-}
      M2A_MQTT: ${M2A_MQTT:-}
      M2A_MQTT_TOPIC: ${M2A_MQTT_TOPIC:-}
      M2A_MQTT_DISCOVERY: ${M2A_MQTT_DISCOVERY:-}
      M2A_MQTT_USERNAME: ${M2A_MQTT_USERNAME:-}
      M2A_MQTT_PASSWORD: ${M2A_MQTT_PASSWORD:-}
      M2A_MQTT_CA: ${M2A_MQTT_CA:-}
      M2A_MQTT_CERT: ${M2A_MQTT_CERT:-}
      M2A_MQTT_KEY: ${M2A_MQTT_KEY:-}
      M2A_WEBHOOK: ${M2A_WEBHOOK:-}
      M2A_WEBHOOK_TOKEN: ${M2A_WEBHOOK_TOKEN:-}
      M2A_WEBHOOK_CA: ${M2A_WEBHOOK_CA:-}
    ports: ["127.0.0.1:8000:8000"]
    # The folder is mounted, since a mounted file stays as it was when an editor replaces it.
    volumes: ["data:/data", "./models:/models:ro", "./cameras:/cameras:ro"]
    init: true
    stop_grace_period: 1m
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./k8s/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./k8s/monitoring/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.28.1
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./k8s/compose/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${M2A_API_KEY}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/m2a.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./k8s/compose/datasources.yml:/etc/grafana/provisioning/datasources/m2a.yml:ro
      - ./k8s/compose/dashboards.yml:/etc/grafana/provisioning/dashboards/m2a.yml:ro
      - ./k8s/monitoring/dashboard.json:/dashboards/m2a.json:ro
    restart: unless-stopped

volumes:
  alertmanager:
  data:
  prometheus:
