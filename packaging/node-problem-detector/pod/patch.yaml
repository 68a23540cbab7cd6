# Gives node-problem-detector's DaemonSet the plugin, and the nodevet agent's metrics file.
spec:
  template:
    spec:
      containers:
        - name: node-problem-detector
          volumeMounts:
            - name: nodevet-plugin
              mountPath: /nodevet/plugin
              readOnly: true
            - name: nodevet-metrics
              mountPath: /nodevet/metrics
              readOnly: true
      volumes:
        - name: nodevet-plugin
          configMap:
            name: nodevet-plugin
        - name: nodevet-metrics
          hostPath:
            path: /run/nodevet-metrics
            type: DirectoryOrCreate
