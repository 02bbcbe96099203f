apiVersion: apps/v1
kind: Deployment
metadata:
  name: m2a-proxy
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: m2a-proxy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: m2a-proxy}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: haproxy
          image: haproxy:2.8-alpine
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          readinessProbe:
            httpGet: {path: /proxy-health, port: http}
          livenessProbe:
            httpGet: {path: /proxy-health, port: http}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy}
      volumes:
        - name: config
          configMap: {name: m2a-proxy}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: m2a-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: m2a-proxy}
