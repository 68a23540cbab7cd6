# promtool test rules alerts.test.yml
# In each case, the instances that are not expected are near misses.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: an incident fires at once, with its severity, unless its agent is paused
    interval: 1m
    input_series:
      - series: nodevet_incident_opened_timestamp_seconds{job="nodevet", instance="a", severity="fail", device="GPU 3", rule="gpu.lost", action="reboot"}
        values: _ 60 60 stale
      - series: nodevet_agent_paused{job="nodevet", instance="a"}
        values: 0x4
      - series: nodevet_incident_opened_timestamp_seconds{job="nodevet", instance="paused", severity="fail"}
        values: 0x4
      - series: nodevet_agent_paused{job="nodevet", instance="paused"}
        values: 1x4
    alert_rule_test:
      - {alertname: NodevetIncident, eval_time: 0m}
      - alertname: NodevetIncident
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: nodevet, instance: a, severity: fail, device: GPU 3, rule: gpu.lost, action: reboot}
            exp_annotations:
              summary: "a GPU 3: gpu.lost; reboot"
              description: "On the node: nodevet incidents, and nodevet explain gpu.lost"
      - {alertname: NodevetIncident, eval_time: 3m}

  - name: an incident is not resolved by its agent's going away
    interval: 1m
    input_series:
      # The node crashes.
      - {series: 'up{job="nodevet", instance="crashed"}', values: 1 1 0x18}
      - {series: 'nodevet_agent_polling{job="nodevet", instance="crashed"}', values: 1 1 stale}
      - {series: 'nodevet_incident_opened_timestamp_seconds{job="nodevet", instance="crashed", incident="7", severity="warn"}', values: 9 stale}
      - {series: 'nodevet_incident_opened_timestamp_seconds{job="nodevet", instance="crashed", incident="7", severity="fail"}', values: _ 9 stale}
      # Its incident had closed before it went away.
      - {series: 'up{job="nodevet", instance="closed"}', values: 1x4 0x15}
      - {series: 'nodevet_agent_polling{job="nodevet", instance="closed"}', values: 1x4 stale}
      - {series: 'nodevet_incident_opened_timestamp_seconds{job="nodevet", instance="closed", incident="7", severity="fail"}', values: 9 9 stale}
      # It comes back mended.
      - {series: 'up{job="nodevet", instance="mended"}', values: 1 1 0x7 1x10}
      - {series: 'nodevet_agent_polling{job="nodevet", instance="mended"}', values: 1 1 stale _x7 1x10}
      - {series: 'nodevet_incident_opened_timestamp_seconds{job="nodevet", instance="mended", incident="7", severity="fail"}', values: 9 9 stale}
      # It is taken off the list of targets.
      - {series: 'up{job="nodevet", instance="retired"}', values: 1 1 stale}
      - {series: 'nodevet_incident_opened_timestamp_seconds{job="nodevet", instance="retired", incident="7", severity="fail"}', values: 9 9 stale}
    promql_expr_test:
      - expr: count by (instance, severity) (ALERTS{alertname="NodevetIncident"})
        eval_time: 18m
        exp_samples:
          - {labels: '{instance="crashed", severity="fail"}', value: 1}

  - name: every way for an agent to be dead
    interval: 1m
    input_series:
      # It has never answered.
      - {series: 'up{job="nodevet", instance="never"}', values: 0x10}
      # It stalls, and then its port closes.
      - {series: 'up{job="nodevet", instance="stalled"}', values: 1x8 0 0}
      - {series: 'nodevet_agent_polling{job="nodevet", instance="stalled"}', values: 1 0x7 stale}
      # It was killed, and node_exporter goes on serving its last file.
      - {series: 'up{job="node", instance="killed"}', values: 1x10}
      - {series: 'nodevet_agent_polling{job="node", instance="killed"}', values: 1x10}
      - {series: 'nodevet_agent_last_poll_timestamp_seconds{job="node", instance="killed"}', values: 0 60x9}
      # Its file is gone.
      - {series: 'up{job="node", instance="vanished"}', values: 1x10}
      - {series: 'nodevet_agent_info{job="node", instance="vanished", version="1"}', values: 1 1 stale}
      # It is well, and was upgraded.
      - {series: 'up{job="nodevet", instance="well"}', values: 1x10}
      - {series: 'nodevet_agent_polling{job="nodevet", instance="well"}', values: 1x10}
      - {series: 'nodevet_agent_last_poll_timestamp_seconds{job="nodevet", instance="well"}', values: 0+60x10}
      - {series: 'nodevet_agent_info{job="nodevet", instance="well", version="1"}', values: 1 1 stale}
      - {series: 'nodevet_agent_info{job="nodevet", instance="well", version="2"}', values: _ _ 1x8}
      # It is being restarted.
      - {series: 'up{job="nodevet", instance="restarting"}', values: 1x8 0 0}
      # It was taken off the list of targets.
      - {series: 'up{job="nodevet", instance="retired"}', values: 1 1 stale}
      - {series: 'nodevet_agent_info{job="nodevet", instance="retired", version="1"}', values: 1 1 stale}
      # It never had an agent.
      - {series: 'up{job="node", instance="login"}', values: 0x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NodevetSilent", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{instance="never"}', value: 1}
          - {labels: '{instance="stalled"}', value: 1}
          - {labels: '{instance="killed"}', value: 1}
          - {labels: '{instance="vanished"}', value: 1}
    alert_rule_test:
      - alertname: NodevetSilent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: nodevet, instance: never, severity: warn}
            exp_annotations:
              summary: "never: the nodevet agent is not watching"
              description: "Faults go unreported. On the node: systemctl status nodevet"

  - name: the agent's own troubles fire when they last, and not when they pass
    interval: 1m
    input_series:
      - {series: 'nodevet_verdict{instance="a", verdict="unknown"}', values: 1x20}
      - {series: 'nodevet_verdict{instance="b", verdict="unknown"}', values: 0x11 1x8}
      - {series: 'nodevet_verdict{instance="b", verdict="pass"}', values: 1x20}
      - {series: 'nodevet_agent_store_failing{instance="a"}', values: 1x20}
      - {series: 'nodevet_agent_store_failing{instance="b"}', values: 0x16 1x3}
      - {series: 'nodevet_agent_notifications_pending{instance="a", outlet="webhook"}', values: 2x20}
      - {series: 'nodevet_agent_notifications_pending{instance="b", outlet="webhook"}', values: 2x9 0 2x9}
      - {series: 'nodevet_agent_notifications_dropped_total{instance="a", outlet="command"}', values: 0x9 1x10}
      - {series: 'nodevet_agent_notifications_dropped_total{instance="b", outlet="command"}', values: 4x9 0x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", severity="warn"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="NodevetCannotJudge", instance="a"}', value: 1}
          - {labels: '{alertname="NodevetNotRecording", instance="a"}', value: 1}
          - {labels: '{alertname="NodevetNotDelivering", instance="a"}', value: 1}
          - {labels: '{alertname="NodevetNotificationLost", instance="a"}', value: 1}

  - name: a pause that was forgotten
    interval: 1m
    input_series:
      - {series: 'nodevet_agent_paused{instance="a"}', values: 1x1450}
      - {series: 'nodevet_agent_paused{instance="b"}', values: 0x60 1x1389}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing", severity="warn"})
        eval_time: 1445m
        exp_samples:
          - {labels: '{alertname="NodevetLeftPaused", instance="a"}', value: 1}
