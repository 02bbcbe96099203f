# Feeds the cameras of a secret named m2a-cameras, since their URLs hold passwords.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [feeder.yaml]
