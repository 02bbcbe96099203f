# One pod with a volume. It needs a secret named m2a; see docs/guides/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server.yaml
  - ../monitoring
configMapGenerator:
  - name: m2a-options
    literals:
      - M2A_OPEN_METRICS=true
      # The pod's memory limit is sized for these; see docs/reference/limits.md.
      - M2A_WHOLE_MODEL_STREAMS=0
      - M2A_BATCH_MEMORY_MB=6144
