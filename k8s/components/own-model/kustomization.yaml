# Serves a fine-tuned folder from an image of its own, so the pod needs no internet.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: m2a-options
    behavior: merge
    literals: [M2A_MODEL=/model, HF_HUB_OFFLINE=1]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: m2a}
      spec:
        template:
          spec:
            initContainers:
              - name: model
                image: m2a-model:1
                resources:
                  requests: {cpu: 100m, memory: 64Mi}
                  limits: {memory: 256Mi}
                securityContext:
                  allowPrivilegeEscalation: false
                  readOnlyRootFilesystem: true
                  capabilities: {drop: [ALL]}
                volumeMounts:
                  - {name: model, mountPath: /model}
            containers:
              - name: m2a
                volumeMounts:
                  - {name: model, mountPath: /model, readOnly: true}
            volumes:
              - {name: model, emptyDir: {}}
