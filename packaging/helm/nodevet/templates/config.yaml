{{- if regexMatch "(?m)^\\s*(\\[\\s*metrics\\s*\\]|metrics\\s*[.=])" .Values.config }}
{{- fail "config may not have [metrics]: set the values metrics.port and metrics.dcgmNames" }}
{{- end }}
{{- $metrics := printf "[metrics]\ntextfile = \"/run/nodevet-metrics/nodevet.prom\"\ndcgm_names = %t\n" .Values.metrics.dcgmNames }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "nodevet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodevet.labels" . | nindent 4 }}
data:
  config.toml: {{ printf "%s\n%s" .Values.config $metrics | b64enc | quote }}
  {{- range $name, $text := .Values.configFiles }}
  {{ $name | quote }}: {{ $text | b64enc | quote }}
  {{- end }}
