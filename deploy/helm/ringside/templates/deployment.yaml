{{- if eq .Values.mode "shared" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "ringside.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "ringside.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "ringside.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext: {fsGroup: 65532}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "ringside.selector" . | nindent 14 }}
      {{- range $name, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $name }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      containers: {{- include "ringside.container" . | nindent 8 }}
      volumes: {{- include "ringside.volumes" . | nindent 8 }}
{{- end }}
