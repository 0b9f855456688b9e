{{- if eq .Values.mode "shared" }}
apiVersion: v1
kind: Service
metadata: {{- include "ringside.metadata" . | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "ringside.selector" . | nindent 4 }}
  ports:
    - {name: redis, port: {{ .Values.service.port }}, targetPort: redis}
{{- end }}
