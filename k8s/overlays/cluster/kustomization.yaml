# Three pods behind HAProxy, with their state in S3. The m2a secret also holds
# AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For more pods, add a line for each to haproxy.cfg.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base, proxy.yaml]
replicas:
  - {name: m2a, count: 3}
configMapGenerator:
  - name: m2a-options
    behavior: merge
    literals: [M2A_STATE=s3://my-bucket/m2a]
  - name: m2a-proxy
    files: [haproxy.cfg]
patches:
  - patch: |
      apiVersion: v1
      kind: Service
      metadata: {name: m2a}
      spec:
        selector: {app.kubernetes.io/name: m2a-proxy}
