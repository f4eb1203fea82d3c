# Example Prometheus alert rules. Test a change with: promtool test rules alerts_test.yml
groups:
  - name: cordon
    rules:
      - alert: CordonDown
        expr: up{job="cordon"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The controller does not answer.
      - alert: CordonAuditLogUnwritable
        expr: cordon_audit_log_writable == 0
        labels: {severity: critical}
        annotations:
          summary: Actions are refused because the audit log cannot be written. Check its disk.
      - alert: CordonAuditGap
        expr: increase(cordon_audit_records_total{type="gap"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Records were lost. Run `cordon audit search --type gap`.
      - alert: CordonViolationBurst
        expr: sum without (kind) (increase(cordon_violations_total[5m])) > 50
        labels: {severity: warning}
        annotations:
          summary: Many operations were refused. Run `cordon audit summary --since 10m`.
      - alert: CordonPolicyRefused
        expr: increase(cordon_policy_loads_total{status="error"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A reload failed, and the old policy is still in force.
      - alert: CordonPolicyStale
        expr: cordon_policy_stale == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The policy files are not in force. Run `cordon audit search --type policy_load`.
      - alert: CordonSinkFailing
        expr: cordon_sink_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} cannot deliver. Run `cordon sink status`.
      - alert: CordonSinkBehind
        expr: cordon_sink_backlog_records > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} is far behind the log.
      - alert: CordonSinkSetAside
        expr: increase(cordon_sink_set_aside_events_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} had events refused. Mend the cause, then run `cordon sink replay --set-aside`.
