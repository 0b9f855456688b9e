# An application with Ringside as its native sidecar. Replace the two images and the shards, then:
#   kubectl create secret generic ringside --from-literal=shard-password=...
#   kubectl apply -f sidecar.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: ringside
data:
  ringside.yaml: |
    listen: [unix:///run/ringside/redis.sock, 127.0.0.1:6379]
    probes: ":9380"
    log: {format: json}
    shards:
      - {name: a, url: "redis://redis-a:6379", password_file: /etc/ringside/secrets/shard-password}
      - {name: b, url: "redis://redis-b:6379", password_file: /etc/ringside/secrets/shard-password}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: app}
  template:
    metadata:
      labels: {app.kubernetes.io/name: app}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9380"}
    spec:
      # A Service named ringside-admin would otherwise add RINGSIDE_* variables.
      enableServiceLinks: false
      # shutdown_grace (25 s), plus the 7 s (timeout + 5 s) that delivering the last replies can take.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532 # gives every container the socket's group
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: ringside
          image: ringside:latest
          imagePullPolicy: IfNotPresent
          restartPolicy: Always # a sidecar: it starts before the application and stops after it
          env:
            - {name: RINGSIDE_CONFIG, value: /etc/ringside/config/ringside.yaml}
          ports:
            - {name: probes, containerPort: 9380}
          # Only readiness asks /readyz: a restart cures none of its causes.
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {cpu: "1", memory: 256Mi}
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ringside-config, mountPath: /etc/ringside/config, readOnly: true}
            - {name: ringside-secrets, mountPath: /etc/ringside/secrets, readOnly: true}
            - {name: ringside-socket, mountPath: /run/ringside}
      containers:
        - name: app
          image: your-application:latest
          env:
            - {name: REDIS_URL, value: "unix:///run/ringside/redis.sock"}
          securityContext:
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ringside-socket, mountPath: /run/ringside}
      volumes:
        - name: ringside-config
          configMap: {name: ringside}
        - name: ringside-secrets
          secret: {secretName: ringside, defaultMode: 0440}
        - name: ringside-socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
