# Every orchestrator reports its whole fleet, so each rule takes the max over them, never the sum.
# rate() comes before max: a max of counters falls when the freshest target goes, like a reset.
# `job` tells fleets apart. docs/operating.md says what to do about each alert.

groups:
  - name: toolrelay
    rules:
      - record: job_tool_status:toolrelay_calls:rate5m
        expr: max by (job, tool, status) (rate(toolrelay_calls_total[5m]))

      - record: job_tool:toolrelay_call_failures:rate5m
        expr: |
          sum by (job, tool) (
            job_tool_status:toolrelay_calls:rate5m{status=~"failed|timed_out|lost|expired"})

      - record: job_tool:toolrelay_call_failures:ratio_rate5m
        expr: |
          job_tool:toolrelay_call_failures:rate5m
          / sum by (job, tool) (
            job_tool_status:toolrelay_calls:rate5m{status!~"invalid|denied|cancelled"})

      - alert: ToolrelayToolFailing
        # At least three failures in the window: one, of a tool that is seldom called, is 100%.
        expr: |
          job_tool:toolrelay_call_failures:ratio_rate5m > 0.05
          and job_tool:toolrelay_call_failures:rate5m * 300 > 2.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tool }} is failing {{ $value | humanizePercentage }} of its calls."
          description: "See why: toolrelay calls --tool {{ $labels.tool }} --failed"

      - alert: ToolrelayBacklogOld
        expr: |
          max by (job, queue) (toolrelay_queue_oldest_seconds) > 120
          and max by (job, queue) (toolrelay_queue_workers) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A call has waited {{ $value | humanizeDuration }} on queue {{ $labels.queue }}."
          description: "Add workers, or find the tool that has slowed down: toolrelay stats"

      - alert: ToolrelayQueueHasNoWorker
        expr: |
          max by (job, queue) (toolrelay_queue_demand) > 0
          and max by (job, queue) (toolrelay_queue_workers) == 0
        for: 3m # Time for an autoscaler to start one.
        labels: { severity: critical }
        annotations:
          summary: "Queue {{ $labels.queue }} has a demand of {{ $value }} and no worker."
          description: "Start a worker for it, or its calls will expire."

      - alert: ToolrelayCallsInDoubt
        expr: max by (job) (toolrelay_calls_in_doubt) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Calls that may or may not have taken effect: {{ $value }}."
          description: "Check each one and resolve it: toolrelay calls --in-doubt"

      - alert: ToolrelayModelDown
        expr: >-
          max by (job, model) (toolrelay_model_waiting_runs)
          and max by (job, model) (toolrelay_model_down) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The model {{ $labels.model }} is down. Runs that wait for it: {{ $value }}."
          description: "See why: toolrelay doctor"

      - alert: ToolrelaySlotsStuck
        expr: max by (job, queue) (toolrelay_queue_stuck) > 0
        for: 30s # A thread that ends just after its timeout is no cause for alarm.
        labels: { severity: warning }
        annotations:
          summary: "Slots of queue {{ $labels.queue }} held by tools that would not stop: {{ $value }}."
          description: "See which workers: toolrelay doctor"

      - alert: ToolrelayRecordsDamaged
        expr: max by (job) (increase(toolrelay_damaged_records_total[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A damaged record was found in Redis within the last 30 minutes."
          description: "See which: toolrelay doctor"

      - alert: ToolrelayStorageDown
        expr: max by (job, kind) (toolrelay_storage_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.kind }} is down, or takes no writes."
          description: "See why: toolrelay doctor"

      - alert: ToolrelayArchiveBehind
        expr: max by (job) (toolrelay_archive_lag_seconds) > 120
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Ended runs are piling up in Redis, the oldest for {{ $value }} s."
          description: "See why: toolrelay doctor"

      - alert: ToolrelayTooFewReplicas
        expr: max by (job) (toolrelay_redis_replicas) < max by (job) (toolrelay_redis_wanted_replicas)
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Redis has too few replicas, so no call starts. Replicas that are keeping up: {{ $value }}."
          description: "Bring a replica back, and check: toolrelay doctor"

      - alert: ToolrelayReplicaMissing
        expr: |
          max by (job) (toolrelay_redis_replicas)
          < max by (job) (max_over_time(toolrelay_redis_replicas[1d]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Redis has lost a replica. Replicas that are keeping up: {{ $value }}."
          description: "Bring it back, and check: toolrelay doctor"

      - alert: ToolrelayRedisUnsafe
        expr: max by (job) (toolrelay_redis_unsafe_settings) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Redis has a setting under which a side effect could be repeated."
          description: "See which: toolrelay doctor"

      - alert: ToolrelayDown
        # Where orchestrators are discovered, one that has stopped is not down but absent.
        expr: max by (job) (up{job="toolrelay"}) == 0 or absent(up{job="toolrelay"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No orchestrator can be scraped."
          description: "They are down, Redis is, or Prometheus's key is refused: toolrelay doctor"
