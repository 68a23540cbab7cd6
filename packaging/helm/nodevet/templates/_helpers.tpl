{{- define "nodevet.name" -}}
{{- ternary .Release.Name (printf "%s-nodevet" .Release.Name) (contains "nodevet" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "nodevet.selector" -}}
app.kubernetes.io/name: nodevet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nodevet.labels" -}}
{{ include "nodevet.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "nodevet.image" -}}
{{- $repository := required "set image.repository to the image that you built from packaging/container/Containerfile" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Not root, since root in the node's process namespace may signal the node's own processes. */}}
{{- define "nodevet.user" -}}
{{ ternary 0 9835 .Values.privileged }}
{{- end }}

{{/* readOnly alone leaves the mounts below writable, such as /sys/fs/cgroup. */}}
{{- define "nodevet.readOnly" -}}
readOnly: true
{{- if semverCompare ">=1.31.0-0" .Capabilities.KubeVersion.Version }}
recursiveReadOnly: IfPossible
{{- end }}
{{- end }}
