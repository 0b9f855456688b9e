{{- $config := .Values.config }}
{{- $text := toJson $config }}
{{- /* A lone word before a URL's @ is a password too, unless the shard has its password elsewhere. */}}
{{- $urls := toJson $config.cluster }}
{{- range ternary $config.shards (list $config.shards) (kindIs "slice" $config.shards) }}
  {{- if not (and (kindIs "map" .) (or .password_file .password_env)) }}
    {{- $urls = print $urls (toJson .) }}
  {{- end }}
{{- end }}
{{- $shared := eq .Values.mode "shared" }}
{{- if not (or $shared (eq .Values.mode "sidecar")) }}
  {{- fail "mode: write shared or sidecar" }}
{{- else if not (or $config.shards $config.cluster) }}
  {{- fail "config: there are no shards; set config.shards or config.cluster" }}
{{- else if regexMatch `(?i)"(\w+=)?embedded"` $text }}
  {{- fail "config.shards: an embedded shard would be lost with its pod; name Redis servers" }}
{{- else if or (regexMatch `://[^/"]*@` $urls) (regexMatch `(?i)"(password|admin_token)":|://[^/"]*:[^/"]*@|password=|"rules":"([^"]* )?(>|\\u003e)` $text) }}
  {{- fail "config: a ConfigMap is no place for a secret; set secretName, and use password_file or admin_token_file" }}
{{- else if and $shared (not (or $config.users $config.allow_unauthenticated (dig "tls" "client_ca" "" $config))) }}
  {{- fail "config: any pod could use this Service; set config.users, or config.allow_unauthenticated" }}
{{- end }}
{{- $listen := ternary (list ":6379") (list "unix:///run/ringside/redis.sock" "127.0.0.1:6379") $shared }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "ringside.metadata" . | nindent 2 }}
data:
  ringside.yaml: |
    {{- mergeOverwrite (deepCopy $config) (dict "listen" $listen "probes" ":9380") | toYaml | nindent 4 }}
