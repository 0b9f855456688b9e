# shared: a Deployment behind a Service.
# sidecar: only the ConfigMap, for a parent chart that includes "ringside.container" and "ringside.volumes".
mode: shared

image:
  repository: ringside
  tag: latest
  pullPolicy: IfNotPresent
imagePullSecrets: []

# ringside.yaml. It needs shards or cluster and, when shared, users. The chart sets listen and probes.
config:
  log: {format: json}
  # shards:
  #   - {name: a, url: "redis://redis-a:6379", password_file: /etc/ringside/secrets/shard-password}
  # users:
  #   - {name: default, password_file: /etc/ringside/secrets/client-password}

# An existing Secret. Each of its keys becomes a file in /etc/ringside/secrets.
secretName: ""

# The number of workers follows the CPU limit, and the buffers the memory limit.
resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {cpu: "1", memory: 512Mi}

# The rest applies when shared.
replicas: 2
service:
  type: ClusterIP
  port: 6379
# It must exceed config.shutdown_grace (25s) by the 5 s that a pod waits to leave the Service,
# plus the 7 s (config.timeout + 5 s) that delivering the last replies can take.
terminationGracePeriodSeconds: 40
podAnnotations: {prometheus.io/scrape: "true", prometheus.io/port: "9380"}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
