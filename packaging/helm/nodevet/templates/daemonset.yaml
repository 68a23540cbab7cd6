{{- $library := .Values.nvml.hostLibrary }}
{{- $user := include "nodevet.user" . }}
{{- if and $library (not .Values.privileged) }}
{{- fail "nvml.hostLibrary needs privileged=true: without NVIDIA's runtime, only a privileged pod may open the GPUs" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "nodevet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodevet.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "nodevet.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "nodevet.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        kubectl.kubernetes.io/default-container: agent
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # NVML leaves out other namespaces' processes, whose memory would then seem to have no owner.
      hostPID: true
      terminationGracePeriodSeconds: 10
      {{- if and .Values.nvml.runtimeClassName (not $library) }}
      runtimeClassName: {{ .Values.nvml.runtimeClassName | quote }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "affinity" "tolerations" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: prepare
          {{- include "nodevet.image" . | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              # /proc would give the agent the pod's name.
              printf '%s\n' "$NODE_NAME" >/host/etc/hostname
              mkdir -p /host/etc/nodevet
              # No folder below them: lost+found or Slurm's state, once given away, is closed to us.
              for folder in /var/lib/nodevet /run/nodevet-metrics; do
                chown {{ $user }}:{{ $user }} $folder
                find $folder -maxdepth 1 -type f -exec chown -h {{ $user }}:{{ $user }} {} +
              done
              {{- if $library }}
              # That library alone: the rest of its folder was built for another libc.
              ln -sf /host-libraries/libnvidia-ml.so.1 /nvml/libnvidia-ml.so.1
              {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - { name: etc, mountPath: /host/etc }
            - { name: state, mountPath: /var/lib/nodevet }
            - { name: metrics, mountPath: /run/nodevet-metrics }
            {{- if $library }}
            - { name: nvml, mountPath: /nvml }
            {{- end }}
      containers:
        - name: agent
          {{- include "nodevet.image" . | nindent 10 }}
          command: [nodevet]
          args:
            - agent
            - --root=/host
            - --interval={{ .Values.intervalSeconds }}
            - --listen=[$(POD_IP)]:{{ .Values.metrics.port }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # Where a user other than root looks for the database, as in kubectl exec.
            - { name: XDG_STATE_HOME, value: /var/lib }
            {{- if $library }}
            - { name: LD_LIBRARY_PATH, value: /nvml }
            {{- else }}
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: utility }
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          # The probes ask about the agent, never the node: a restart does not mend a GPU.
          livenessProbe:
            exec:
              command:
                - sh
                - -c
                - >-
                  find /run/nodevet-metrics/nodevet.prom -mmin -2 | grep -q . &&
                  grep -q '^nodevet_agent_polling.* 1' /run/nodevet-metrics/nodevet.prom
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet:
              path: /metrics
              port: metrics
            periodSeconds: 30
            timeoutSeconds: 10
          securityContext:
            runAsUser: {{ $user }}
            runAsGroup: {{ $user }}
            readOnlyRootFilesystem: true
            {{- if .Values.privileged }}
            privileged: true
            {{- else }}
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            {{- range list "sys" "proc" "dev" }}
            - name: {{ . }}
              mountPath: /host/{{ . }}
              {{- include "nodevet.readOnly" $ | nindent 14 }}
            {{- end }}
            - { name: etc, mountPath: /host/etc, readOnly: true }
            # Twice each, so that a command finds them with --root /host or without.
            - { name: config, mountPath: /host/etc/nodevet, readOnly: true }
            - { name: config, mountPath: /etc/nodevet, readOnly: true }
            - { name: state, mountPath: /host/var/lib/nodevet }
            - { name: state, mountPath: /var/lib/nodevet }
            - { name: metrics, mountPath: /run/nodevet-metrics }
            - { name: tmp, mountPath: /tmp }
            {{- if $library }}
            - { name: nvml, mountPath: /nvml, readOnly: true }
            - { name: libraries, mountPath: /host-libraries, readOnly: true }
            # A container's own /dev would lack the files of a driver that loads later.
            - { name: dev, mountPath: /dev }
            {{- end }}
          {{- if $library }}
          terminationMessagePath: /tmp/termination-log # By default it would be in the node's /dev.
          {{- end }}
      volumes:
        {{- range list "sys" "proc" "dev" }}
        - name: {{ . }}
          hostPath: { path: /{{ . }}, type: Directory }
        {{- end }}
        {{- range $name, $path := .Values.hostPaths }}
        - name: {{ $name }}
          hostPath: { path: {{ $path | quote }}, type: DirectoryOrCreate }
        {{- end }}
        - name: config
          secret:
            secretName: {{ include "nodevet.name" . }}
        # In memory, so that the agent starts on a node whose disk is full.
        {{- range concat (list "etc" "tmp") (ternary (list "nvml") (list) (ne $library "")) }}
        - name: {{ . }}
          emptyDir: { medium: Memory }
        {{- end }}
        {{- if $library }}
        - name: libraries
          hostPath: { path: {{ dir $library | quote }}, type: Directory }
        {{- end }}
