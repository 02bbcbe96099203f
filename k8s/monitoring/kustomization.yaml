apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
generatorOptions:
  disableNameSuffixHash: true
configMapGenerator:
  - name: m2a-dashboard
    files: [m2a.json=dashboard.json]
    options:
      labels: {grafana_dashboard: "1"}
  - name: m2a-rules
    files: [m2a.yml=rules.yml]
