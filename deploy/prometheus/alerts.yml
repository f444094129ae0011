# Every orchestrator reports its whole fleet, so each rule takes the max over them, never the sum.
# rate() comes before max: a max of counters falls when the freshest target goes, like a reset.
# `job` tells fleets apart. docs/reference/monitoring.md says what to do about each alert.
#
# The orchestrators check the conditions, and report a series for each alert that is firing.
# So these rules need no `for`, and follow each tool's `alert_failure_rate`.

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
        expr: max by (job, tool) (toolrelay_alert{name="ToolrelayToolFailing"})
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tool }} is failing {{ $value | humanizePercentage }} of its calls."
          description: "See where and why: toolrelay stats"

      - alert: ToolrelayNewError
        expr: max by (job, tool, error_type) (toolrelay_alert{name="ToolrelayNewError"})
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tool }} has a new error."
          description: "See it: toolrelay errors --tool {{ $labels.tool }}"

      - alert: ToolrelayToolErrorsUp
        expr: max by (job, tool) (toolrelay_alert{name="ToolrelayToolErrorsUp"})
        labels: { severity: warning }
        annotations:
          summary: "The share of {{ $labels.tool }}'s calls that end as tool_error has jumped to {{ $value | humanizePercentage }}."
          description: "See them: toolrelay calls --tool {{ $labels.tool }} --status tool_error"

      - alert: ToolrelayInvalidCallsUp
        expr: max by (job, tool) (toolrelay_alert{name="ToolrelayInvalidCallsUp"})
        labels: { severity: warning }
        annotations:
          summary: "The share of {{ $labels.tool }}'s calls that end as invalid has jumped to {{ $value | humanizePercentage }}."
          description: "See them: toolrelay calls --tool {{ $labels.tool }} --status invalid"

      - alert: ToolrelayWorkerEjected
        expr: max by (job, worker) (toolrelay_alert{name="ToolrelayWorkerEjected"})
        labels: { severity: warning }
        annotations:
          summary: "The worker {{ $labels.worker }} is ejected."
          description: "See why: toolrelay workers"

      - alert: ToolrelayBuildWithdrawn
        expr: max by (job, build) (toolrelay_alert{name="ToolrelayBuildWithdrawn"})
        labels: { severity: critical }
        annotations:
          summary: "The build {{ $labels.build }} is withdrawn."
          description: "See why: toolrelay builds"

      - alert: ToolrelayBacklogOld
        expr: max by (job, queue) (toolrelay_alert{name="ToolrelayBacklogOld"})
        labels: { severity: warning }
        annotations:
          summary: "A call has waited {{ $value | humanizeDuration }} on queue {{ $labels.queue }}."
          description: "Add workers, or find the tool that has slowed down: toolrelay stats"

      - alert: ToolrelayQueueHasNoWorker
        expr: max by (job, queue) (toolrelay_alert{name="ToolrelayQueueHasNoWorker"})
        labels: { severity: critical }
        annotations:
          summary: "Queue {{ $labels.queue }} has a demand of {{ $value }} and no worker."
          description: "Start a worker for it, or its calls will expire."

      - alert: ToolrelayCallsInDoubt
        expr: max by (job) (toolrelay_alert{name="ToolrelayCallsInDoubt"})
        labels: { severity: warning }
        annotations:
          summary: "Calls that may or may not have taken effect: {{ $value }}."
          description: "Check each one and resolve it: toolrelay calls --in-doubt"

      - alert: ToolrelayModelDown
        expr: max by (job, model) (toolrelay_alert{name="ToolrelayModelDown"})
        labels: { severity: critical }
        annotations:
          summary: "The model {{ $labels.model }} is down. Runs that wait for it: {{ $value }}."
          description: "See why: toolrelay doctor"

      - alert: ToolrelaySlotsStuck
        expr: max by (job, queue) (toolrelay_alert{name="ToolrelaySlotsStuck"})
        labels: { severity: warning }
        annotations:
          summary: "Slots of queue {{ $labels.queue }} held by tools that would not stop: {{ $value }}."
          description: "See which workers: toolrelay doctor"

      - alert: ToolrelayRecordsDamaged
        expr: max by (job) (toolrelay_alert{name="ToolrelayRecordsDamaged"})
        labels: { severity: warning }
        annotations:
          summary: "A damaged record was found in Redis within the last 30 minutes."
          description: "See which: toolrelay doctor"

      - alert: ToolrelayStorageDown
        expr: max by (job, kind) (toolrelay_alert{name="ToolrelayStorageDown"})
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.kind }} is down, or takes no writes."
          description: "See why: toolrelay doctor"

      - alert: ToolrelayArchiveBehind
        expr: max by (job) (toolrelay_alert{name="ToolrelayArchiveBehind"})
        labels: { severity: warning }
        annotations:
          summary: "Ended runs are piling up in Redis, the oldest for {{ $value | humanizeDuration }}."
          description: "See why: toolrelay doctor"

      - alert: ToolrelayTooFewReplicas
        expr: max by (job) (toolrelay_alert{name="ToolrelayTooFewReplicas"})
        labels: { severity: critical }
        annotations:
          summary: "Redis has too few replicas, so no call starts. Replicas that are keeping up: {{ $value }}."
          description: "Bring a replica back, and check: toolrelay doctor"

      - alert: ToolrelayReplicaMissing
        expr: max by (job) (toolrelay_alert{name="ToolrelayReplicaMissing"})
        labels: { severity: warning }
        annotations:
          summary: "Redis has lost a replica. Replicas that are keeping up: {{ $value }}."
          description: "Bring it back, and check: toolrelay doctor"

      - alert: ToolrelayRedisUnsafe
        expr: max by (job) (toolrelay_alert{name="ToolrelayRedisUnsafe"})
        labels: { severity: warning }
        annotations:
          summary: "Redis has a setting under which a side effect could be repeated."
          description: "See which: toolrelay doctor"

      - alert: ToolrelayAlertsUnchecked
        expr: max by (job) (toolrelay_alerts_unchecked_seconds) > 120
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No orchestrator has checked the alerts for {{ $value | humanizeDuration }}."
          description: "Until one does, the alerts above neither start nor end. Read their logs."

      - alert: ToolrelayDown
        # Where orchestrators are discovered, one that has stopped is not down but absent.
        expr: max by (job) (up{job="toolrelay"}) == 0 or absent(up{job="toolrelay"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No orchestrator can be scraped."
          description: "They are down, Redis is, or Prometheus's key is refused: toolrelay doctor"
