# promtool test rules alerts.test.yml

rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a failing tool alerts once, and two orchestrators do not double its figures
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
    alert_rule_test:
      - { alertname: ToolrelayToolFailing, eval_time: 5m, exp_alerts: [] }
      - alertname: ToolrelayToolFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: toolrelay, tool: pay, severity: warning }
            exp_annotations:
              summary: pay is failing 20% of its calls.
              description: "See why: toolrelay calls --tool pay --failed"

  - name: a low rate, a rare failure and an orchestrator that joins with old counts do not alert
    interval: 1m
    input_series:
      - series: toolrelay_calls_total{job="toolrelay", instance="a", tool="busy", status="succeeded"}
        values: 0+96x20
      - series: toolrelay_calls_total{job="toolrelay", instance="a", tool="busy", status="failed"}
        values: 9000+4x20
      - series: toolrelay_calls_total{job="toolrelay", instance="b", tool="busy", status="failed"}
        values: _ _ _ _ _ _ _ _ _ _ 9041+4x3 stale
      - series: toolrelay_calls_total{job="toolrelay", instance="a", tool="rare", status="failed"}
        values: 0 0 0 1 1 1 2 2 2 3 3 3 4 4 4 5 5 5 6 6 6
    alert_rule_test:
      - { alertname: ToolrelayToolFailing, eval_time: 15m, exp_alerts: [] }
      - { alertname: ToolrelayToolFailing, eval_time: 19m, exp_alerts: [] }

  - name: each kind of stuck queue has its own alert, and one that is scaled to zero has none
    interval: 1m
    input_series:
      - series: toolrelay_queue_oldest_seconds{job="toolrelay", instance="a", queue="slow"}
        values: 0+60x20
      - series: toolrelay_queue_oldest_seconds{job="toolrelay", instance="b", queue="slow"}
        values: 0+60x20
      - series: toolrelay_queue_demand{job="toolrelay", instance="a", queue="slow"}
        values: 50x20
      - series: toolrelay_queue_workers{job="toolrelay", instance="a", queue="slow"}
        values: 2x20
      - series: toolrelay_queue_oldest_seconds{job="toolrelay", instance="a", queue="gpu"}
        values: 0+60x20
      - series: toolrelay_queue_demand{job="toolrelay", instance="a", queue="gpu"}
        values: 7x20
      - series: toolrelay_queue_demand{job="toolrelay", instance="b", queue="gpu"}
        values: 7x20
      - series: toolrelay_queue_workers{job="toolrelay", instance="a", queue="gpu"}
        values: 0x20
      - series: toolrelay_queue_demand{job="toolrelay", instance="a", queue="idle"}
        values: 0x20
      - series: toolrelay_queue_workers{job="toolrelay", instance="a", queue="idle"}
        values: 0x20
    alert_rule_test:
      - { alertname: ToolrelayBacklogOld, eval_time: 7m, exp_alerts: [] }
      - alertname: ToolrelayBacklogOld
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: toolrelay, queue: slow, severity: warning }
            exp_annotations:
              summary: A call has waited 10m 0s on queue slow.
              description: "Add workers, or find the tool that has slowed down: toolrelay stats"
      - { alertname: ToolrelayQueueHasNoWorker, eval_time: 2m, exp_alerts: [] }
      - alertname: ToolrelayQueueHasNoWorker
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: toolrelay, queue: gpu, severity: critical }
            exp_annotations:
              summary: Queue gpu has a demand of 7 and no worker.
              description: Start a worker for it, or its calls will expire.

  - name: calls in doubt alert until they are resolved
    interval: 1m
    input_series:
      - series: toolrelay_calls_in_doubt{job="toolrelay", instance="a"}
        values: 0 0 2 2 2 0
      - series: toolrelay_calls_in_doubt{job="toolrelay", instance="b"}
        values: 0 0 2 2 2 0
    alert_rule_test:
      - alertname: ToolrelayCallsInDoubt
        eval_time: 4m
        exp_alerts:
          - exp_labels: { job: toolrelay, severity: warning }
            exp_annotations:
              summary: "Calls that may or may not have taken effect: 2."
              description: "Check each one and resolve it: toolrelay calls --in-doubt"
      - { alertname: ToolrelayCallsInDoubt, eval_time: 5m, exp_alerts: [] }

  - name: a model that is down alerts with its waiting runs, and one that is only busy does not
    interval: 1m
    input_series:
      - series: toolrelay_model_down{job="toolrelay", instance="a", model="smart"}
        values: 0 0 1 1 0
      - series: toolrelay_model_waiting_runs{job="toolrelay", instance="a", model="smart"}
        values: 9 9 40 70 0
    alert_rule_test:
      - { alertname: ToolrelayModelDown, eval_time: 2m, exp_alerts: [] }
      - alertname: ToolrelayModelDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: toolrelay, model: smart, severity: critical }
            exp_annotations:
              summary: "The model smart is down. Runs that wait for it: 70."
              description: "See why: toolrelay doctor"
      - { alertname: ToolrelayModelDown, eval_time: 4m, exp_alerts: [] }

  - name: a database that is down alerts, and so does the archive as it falls behind
    interval: 1m
    input_series:
      - series: toolrelay_storage_up{job="toolrelay", instance="a", kind="database"}
        values: 1 0 0 0 0 0 1
      - series: toolrelay_storage_up{job="toolrelay", instance="a", kind="store"}
        values: 1x6
      - series: toolrelay_archive_lag_seconds{job="toolrelay", instance="a"}
        values: 2 60 120 180 240 300 2
    alert_rule_test:
      - alertname: ToolrelayStorageDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: toolrelay, kind: database, severity: critical }
            exp_annotations:
              summary: "The database is down, or takes no writes."
              description: "See why: toolrelay doctor"
      - { alertname: ToolrelayArchiveBehind, eval_time: 4m, exp_alerts: [] }
      - alertname: ToolrelayArchiveBehind
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: toolrelay, severity: warning }
            exp_annotations:
              summary: "Ended runs are piling up in Redis, the oldest for 300 s."
              description: "See why: toolrelay doctor"
      - { alertname: ToolrelayStorageDown, eval_time: 6m, exp_alerts: [] }

  - name: stuck slots alert until they are freed, unless they are freed at once
    interval: 1m
    input_series:
      - series: toolrelay_queue_stuck{job="toolrelay", instance="a", queue="default"}
        values: 0 1 0 2 2 0
      - series: toolrelay_queue_stuck{job="toolrelay", instance="b", queue="default"}
        values: 0 1 0 2 2 0
    alert_rule_test:
      - { alertname: ToolrelaySlotsStuck, eval_time: 1m, exp_alerts: [] }
      - alertname: ToolrelaySlotsStuck
        eval_time: 4m
        exp_alerts:
          - exp_labels: { job: toolrelay, queue: default, severity: warning }
            exp_annotations:
              summary: "Slots of queue default held by tools that would not stop: 2."
              description: "See which workers: toolrelay doctor"
      - { alertname: ToolrelaySlotsStuck, eval_time: 5m, exp_alerts: [] }

  - name: a new damaged record alerts for half an hour, and old ones do not
    interval: 1m
    input_series:
      - series: toolrelay_damaged_records_total{job="toolrelay", instance="a"}
        values: 3x9 4x40
      - series: toolrelay_damaged_records_total{job="toolrelay", instance="b"}
        values: _x5 3x4 4x40
    alert_rule_test:
      - { alertname: ToolrelayRecordsDamaged, eval_time: 9m, exp_alerts: [] }
      - alertname: ToolrelayRecordsDamaged
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: toolrelay, severity: warning }
            exp_annotations:
              summary: A damaged record was found in Redis within the last 30 minutes.
              description: "See which: toolrelay doctor"
      - { alertname: ToolrelayRecordsDamaged, eval_time: 41m, exp_alerts: [] }

  - name: one missing replica is a warning, and two are critical
    interval: 1m
    input_series:
      - series: toolrelay_redis_replicas{job="toolrelay", instance="a"}
        values: 2x4 1x9 0x4 2x9
      - series: toolrelay_redis_wanted_replicas{job="toolrelay", instance="a"}
        values: 1x29
      - series: toolrelay_redis_unsafe_settings{job="toolrelay", instance="a"}
        values: 0x9 1x19
    alert_rule_test:
      - { alertname: ToolrelayTooFewReplicas, eval_time: 12m, exp_alerts: [] }
      - alertname: ToolrelayReplicaMissing
        eval_time: 12m
        exp_alerts:
          - exp_labels: { job: toolrelay, severity: warning }
            exp_annotations:
              summary: "Redis has lost a replica. Replicas that are keeping up: 1."
              description: "Bring it back, and check: toolrelay doctor"
      - alertname: ToolrelayTooFewReplicas
        eval_time: 17m
        exp_alerts:
          - exp_labels: { job: toolrelay, severity: critical }
            exp_annotations:
              summary: "Redis has too few replicas, so no call starts. Replicas that are keeping up: 0."
              description: "Bring a replica back, and check: toolrelay doctor"
      - { alertname: ToolrelayReplicaMissing, eval_time: 22m, exp_alerts: [] }
      - { alertname: ToolrelayRedisUnsafe, eval_time: 12m, exp_alerts: [] }
      - alertname: ToolrelayRedisUnsafe
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: toolrelay, severity: warning }
            exp_annotations:
              summary: Redis has a setting under which a side effect could be repeated.
              description: "See which: toolrelay doctor"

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
