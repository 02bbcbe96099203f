apiVersion: apps/v1
kind: Deployment
metadata:
  name: m2a-feeder
spec:
  replicas: 1
  strategy: {type: Recreate} # two would send every frame twice
  selector:
    matchLabels: {app.kubernetes.io/name: m2a-feeder}
  template:
    metadata:
      labels: {app.kubernetes.io/name: m2a-feeder}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: feeder
          image: m2a:0.1.0
          args: [python, -m, service.feed, --url, "http://m2a:8000", --cameras, /cameras/cameras.csv, --keep-running]
          env:
            - name: M2A_CAMERA_KEY
              valueFrom:
                secretKeyRef: {name: m2a, key: M2A_CAMERA_KEY}
          envFrom: # M2A_MQTT, M2A_WEBHOOK and their logins
            - secretRef: {name: m2a-events, optional: true}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cameras, mountPath: /cameras}
            - {name: tmp, mountPath: /tmp} # for an MP4 that has to be copied
      volumes:
        - name: cameras
          secret: {secretName: m2a-cameras}
        - name: tmp
          emptyDir: {}
