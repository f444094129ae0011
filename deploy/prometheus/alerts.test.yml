# promtool test rules alerts.test.yml

rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: two orchestrators do not double a tool's failures
    interval: 1m
    input_series:
      - series: toolrelay_calls_total{job="toolrelay", instance="a", tool="pay", status="succeeded"}
        values: 0+360x20
      - series: toolrelay_calls_total{job="toolrelay", instance="a", tool="pay", status="tool_error"}
        values: 0+120x20
      - series: toolrelay_calls_total{job="toolrelay", instance="a", tool="pay", status="failed"}
        values: 0+30x20
      - series: toolrelay_calls_total{job="toolrelay", instance="a", tool="pay", status="timed_out"}
        values: 0+30x20
      - series: toolrelay_calls_total{job="toolrelay", instance="a", tool="pay", status="lost"}
        values: 0+30x20
      - series: toolrelay_calls_total{job="toolrelay", instance="a", tool="pay", status="expired"}
        values: 0+30x20
      - series: toolrelay_calls_total{job="toolrelay", instance="a", tool="pay", status="invalid"}
        values: 0+6000x20
      - series: toolrelay_calls_total{job="toolrelay", instance="a", tool="pay", status="denied"}
        values: 0+6000x20
      - series: toolrelay_calls_total{job="toolrelay", instance="a", tool="pay", status="cancelled"}
        values: 0+6000x20
      - series: toolrelay_calls_total{job="toolrelay", instance="b", tool="pay", status="failed"}
        values: 0+30x20
    promql_expr_test:
      - expr: job_tool:toolrelay_call_failures:rate5m
        eval_time: 10m
        exp_samples:
          - labels: job_tool:toolrelay_call_failures:rate5m{job="toolrelay", tool="pay"}
            value: 2

  - name: two orchestrators make one alert, which ends with its series
    interval: 1m
    input_series:
      - series: toolrelay_alert{job="toolrelay", instance="a", name="ToolrelayToolFailing", tool="pay"}
        values: _ 0.2 0.2 stale
      - series: toolrelay_alert{job="toolrelay", instance="b", name="ToolrelayToolFailing", tool="pay"}
        values: _ 0.2 0.2 stale
    alert_rule_test:
      - { alertname: ToolrelayToolFailing, eval_time: 0m, exp_alerts: [] }
      - alertname: ToolrelayToolFailing
        eval_time: 1m
        exp_alerts:
          - exp_labels: { job: toolrelay, tool: pay, severity: warning }
            exp_annotations:
              summary: pay is failing 20% of its calls.
              description: "See where and why: toolrelay stats"
      - { alertname: ToolrelayToolFailing, eval_time: 3m, exp_alerts: [] }

  - name: checks that have stopped alert, and so does a figure of zero
    interval: 1m
    input_series:
      - series: toolrelay_alerts_unchecked_seconds{job="toolrelay", instance="a"}
        values: 0+60x10
      - series: toolrelay_alert{job="toolrelay", instance="a", name="ToolrelayTooFewReplicas"}
        values: 0x10
    alert_rule_test:
      - { alertname: ToolrelayAlertsUnchecked, eval_time: 2m, exp_alerts: [] }
      - alertname: ToolrelayAlertsUnchecked
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: toolrelay, severity: critical }
            exp_annotations:
              summary: No orchestrator has checked the alerts for 5m 0s.
              description: Until one does, the alerts above neither start nor end. Read their logs.
      - alertname: ToolrelayTooFewReplicas
        eval_time: 1m
        exp_alerts:
          - exp_labels: { job: toolrelay, severity: critical }
            exp_annotations:
              summary: "Redis has too few replicas, so no call starts. Replicas that are keeping up: 0."
              description: "Bring a replica back, and check: toolrelay doctor"

  - name: toolrelay is down when no orchestrator answers, or none is found
    interval: 1m
    input_series:
      - series: up{job="toolrelay", instance="a"}
        values: 0x10 stale
      - series: up{job="toolrelay", instance="b"}
        values: 1x5 0x4 stale
    alert_rule_test:
      - { alertname: ToolrelayDown, eval_time: 7m, exp_alerts: [] }
      - alertname: ToolrelayDown
        eval_time: 9m
        exp_alerts: &down
          - exp_labels: { job: toolrelay, severity: critical }
            exp_annotations:
              summary: No orchestrator can be scraped.
              description: "They are down, Redis is, or Prometheus's key is refused: toolrelay doctor"
      - { alertname: ToolrelayDown, eval_time: 20m, exp_alerts: *down }
