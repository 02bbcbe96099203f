# One pod with your own model and your cameras. Copy it to combine components in other ways.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components: [../../components/own-model, ../../components/feeder]
images:
  - {name: m2a, newName: m2a, newTag: 0.1.0}
  - {name: m2a-model, newName: m2a-model, newTag: "1"}
