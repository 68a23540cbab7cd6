# Alert rules for nodevet agent. The agent judges the hardware, so there are no thresholds here.
# To test them: promtool test rules alerts.test.yml
groups:
  - name: nodevet
    rules:
      - alert: NodevetIncident
        # The series has the incident's own severity, warn or fail. The second part keeps an alert
        # firing while its agent is away: a node that has crashed is not a node that is mended.
        expr: >-
          (
            nodevet_incident_opened_timestamp_seconds
            unless on (job, instance) nodevet_agent_paused == 1
          ) or on (job, instance, incident) (
            last_over_time(nodevet_incident_opened_timestamp_seconds[1d])
            and ignoring (alertname, alertstate) ALERTS{alertname="NodevetIncident"}
            and on (job, instance) last_over_time(up[10m])
            unless on (job, instance) nodevet_agent_polling == 1
          )
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.device }}: {{ $labels.rule }}; {{ $labels.action }}"
          description: "On the node: nodevet incidents, and nodevet explain {{ $labels.rule }}"

      - alert: NodevetCannotJudge
        expr: nodevet_verdict{verdict="unknown"} == 1
        for: 10m
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.instance }}: nodevet cannot tell whether the node is fit"
          description: "On the node, nodevet check says what it cannot read."

      - alert: NodevetSilent
        # Built on up, so that it stays one alert as one sign of death gives way to another.
        expr: >-
          up and on (job, instance) (
            up{job=~".*nodevet.*"} == 0
            or nodevet_agent_polling == 0
            or time() - nodevet_agent_last_poll_timestamp_seconds > 120
            or (last_over_time(nodevet_agent_info[1d]) unless on (job, instance) nodevet_agent_info)
          )
        for: 2m
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.instance }}: the nodevet agent is not watching"
          description: "Faults go unreported. On the node: systemctl status nodevet"

      - alert: NodevetLeftPaused
        expr: nodevet_agent_paused == 1
        for: 1d
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.instance }}: the nodevet agent has been paused for a day"
          description: "Faults go unreported. On the node: nodevet resume"

      - alert: NodevetNotRecording
        expr: nodevet_agent_store_failing == 1
        for: 5m
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.instance }}: the nodevet agent cannot save its history"
          description: "The disk may be full. On the node: journalctl -u nodevet"

      - alert: NodevetNotDelivering
        expr: nodevet_agent_notifications_pending > 0
        for: 15m
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.instance }}: notifications wait for the {{ $labels.outlet }}"
          description: "On the node: journalctl -u nodevet"

      - alert: NodevetNotificationLost
        expr: increase(nodevet_agent_notifications_dropped_total[1h]) > 0
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.instance }}: a notification for the {{ $labels.outlet }} was dropped"
          description: "On the node: nodevet incidents"
