apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: m2a
spec:
  serviceName: m2a-pods
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: m2a}
  template:
    metadata:
      labels: {app.kubernetes.io/name: m2a}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # A service named m2a would otherwise set M2A_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The server drains for 20 s at most, and then saves.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: m2a
          image: m2a:0.1.0
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - configMapRef: {name: m2a-options}
            - secretRef: {name: m2a}
          env:
            # torch would otherwise start a thread for each of the node's cores.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: "2", memory: 4Gi}
            # Above the worst case that the server logs as memory_bound_mb.
            limits: {memory: 14Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: m2a
spec:
  selector: {app.kubernetes.io/name: m2a}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: m2a-pods
spec:
  clusterIP: None
  # HAProxy checks readiness itself, and needs the names to resolve meanwhile.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: m2a}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: m2a
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: m2a}
