# One pod on an NVIDIA GPU, with driver 580 or newer.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
images:
  - {name: m2a, newTag: 0.1.0-cuda}
configMapGenerator:
  - name: m2a-options
    behavior: merge
    # Without a value, a BatchNorm model's pass may fill the card.
    literals: [M2A_DEVICE=cuda, M2A_BATCH_MEMORY_MB=]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: m2a}
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: m2a
                resources:
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {nvidia.com/gpu: 1, memory: 12Gi}
