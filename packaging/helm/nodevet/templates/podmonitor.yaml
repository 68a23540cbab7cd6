{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "nodevet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodevet.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "nodevet.selector" . | nindent 6 }}
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        # Alerts and the dashboard go by instance, which should name the node and outlive the pod.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        # With the pod's name, each rollout would end every series and fire every alert anew.
        - action: labeldrop
          regex: pod
{{- end }}
