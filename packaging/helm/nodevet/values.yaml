image:
  # Required. Build it from packaging/container/Containerfile, and push it to your registry.
  repository: ""
  tag: "" # By default the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

# true: run as root in a privileged container. Kubernetes has no narrower way to open /dev/kmsg.
# Without it, Xids come from NVML alone, and SXids and other kernel log lines are not seen.
privileged: false

nvml:
  # The runtime that gives the pod NVML and every GPU's device file. It claims no GPU.
  # "" if NVIDIA's is the nodes' default runtime.
  runtimeClassName: nvidia
  # Or the path on the node of libnvidia-ml.so.1, to do without that runtime. Needs privileged.
  hostLibrary: ""

# config.toml, without [metrics]. It is kept in a Secret, since a webhook's address is one.
config: |
  [ignore]
  # It would judge this pod's limit, which says nothing of a job's.
  rules = ["gdr.memlock"]
# More files for the config's folder, by name: a baseline, for example.
configFiles: {}

intervalSeconds: 1

metrics:
  port: 9835
  dcgmNames: false

podMonitor:
  enabled: false # Needs the Prometheus Operator.
  interval: 30s
  labels: {} # Those that your Prometheus selects, such as release: kube-prometheus-stack

# The only folders of the node that the pod can write. Each is handed to the pod's user.
hostPaths:
  state: /var/lib/nodevet
  metrics: /run/nodevet-metrics # node-problem-detector reads nodevet.prom here.

resources:
  requests:
    cpu: 50m
    memory: 192Mi
  limits:
    memory: 1Gi # NVML maps far more than the agent itself uses.

nodeSelector: {}
# Nodes that the GPU Operator, Node Feature Discovery or GKE has labelled. null: every node.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - { key: nvidia.com/gpu.present, operator: In, values: ["true"] }
        - matchExpressions:
            - { key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"] }
        - matchExpressions:
            - { key: cloud.google.com/gke-accelerator, operator: Exists }
# A node that has been tainted for a fault must still be watched.
tolerations:
  - operator: Exists
priorityClassName: ""
maxUnavailable: 10%
podAnnotations: {}
podLabels: {}
env: [] # More variables, such as https_proxy for the webhook.
