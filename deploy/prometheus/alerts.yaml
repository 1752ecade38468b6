# Every server reports a job's state, lag and totals for the whole cluster, hence `max by`.
# Flow and job error counters are per server, hence `sum by`. One Prometheus job is one cluster.
groups:
  - name: millrace
    rules:
      - alert: MillraceServerNotReady
        expr: millrace_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its topics. `management-cli env info` has the cause."

      - alert: MillraceJobNotRunning
        expr: max by (job, app) (millrace_job_state{state=~"RESTARTING|CANCELED|FAILED"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.app }} is not running. `management-cli processing-jobs describe` has the cause."

      - alert: MillraceLagGrowing
        expr: |
          max by (job, app) (millrace_lag_seconds) > 60
          and max by (job, app) (deriv(millrace_lag_records[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} is falling behind. Look at its destinations, or add servers."

      - alert: MillraceDeadLettersRising
        expr: max by (job, app) (delta(millrace_dead_letters_unresolved[10m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} has new dead letters. `management-cli dead-letters summary` has the causes."

      - alert: MillraceEgressStoppedMatching
        # Events come in, and it gets none, though it averaged one a minute in the six hours before.
        expr: |
          sum by (job, app, to) (increase(millrace_flow_records_total[30m])) == 0
          and sum by (job, app, to) (increase(millrace_flow_records_total[6h] offset 30m)) > 360
          and on (job, app) sum by (job, app) (increase(millrace_records_total[15m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.to }} of {{ $labels.app }} gets no events. `management-cli processing-jobs tap` shows what it is offered."

      - alert: MillraceEventsMissed
        expr: max by (job, app) (increase(millrace_missed_records_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Retention took events before {{ $labels.app }} read them. Keep its topics for longer."
