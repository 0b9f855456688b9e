{{- define "ringside.name" -}}
{{ ternary .Release.Name (printf "%s-ringside" .Release.Name) (contains "ringside" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "ringside.selector" -}}
app.kubernetes.io/name: ringside
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ringside.metadata" -}}
name: {{ include "ringside.name" . }}
labels:
  {{- include "ringside.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* One item for `containers`, or in sidecar mode for `initContainers`. */}}
{{- define "ringside.container" -}}
{{- $sidecar := eq .Values.mode "sidecar" -}}
- name: ringside
  image: {{ printf "%s:%v" .Values.image.repository .Values.image.tag | quote }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  {{- if $sidecar }}
  restartPolicy: Always
  {{- else }}
  lifecycle:
    preStop:
      sleep: {seconds: 5} # new connections come until every node has heard that the pod is leaving
  {{- end }}
  env:
    - {name: RINGSIDE_CONFIG, value: /etc/ringside/config/ringside.yaml}
  ports:
    - {name: probes, containerPort: 9380}
    {{- if not $sidecar }}
    - {name: redis, containerPort: 6379}
    {{- end }}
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
  resources: {{- toYaml .Values.resources | nindent 4 }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
  volumeMounts:
    - {name: ringside-config, mountPath: /etc/ringside/config, readOnly: true}
    {{- if .Values.secretName }}
    - {name: ringside-secrets, mountPath: /etc/ringside/secrets, readOnly: true}
    {{- end }}
    {{- if $sidecar }}
    - {name: ringside-socket, mountPath: /run/ringside}
    {{- end }}
{{- end }}

{{/* Items for `volumes`. The pod needs an fsGroup to read the Secret and share the socket. */}}
{{- define "ringside.volumes" -}}
- name: ringside-config
  configMap: {name: {{ include "ringside.name" . }}}
{{- with .Values.secretName }}
- name: ringside-secrets
  secret: {secretName: {{ quote . }}, defaultMode: 0440}
{{- end }}
{{- if eq .Values.mode "sidecar" }}
- name: ringside-socket
  emptyDir: {medium: Memory, sizeLimit: 1Mi}
{{- end }}
{{- end }}
