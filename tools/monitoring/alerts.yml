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
      # A fleet in which no host has had BPF LSM for a week has nothing to fall back from.
      - alert: CordonBpfLsmFallback
        expr: >
          cordon_enforcer_in_use{enforcer="bpf-lsm"} == 0
          and on (job) max by (job) (max_over_time(cordon_enforcer_in_use{enforcer="bpf-lsm"}[7d])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The host enforces without BPF LSM. Run `cordon status` there for the reason.
      # Every host whose baseline is not that of more than half of its job. The wait lets a rollout finish.
      - alert: CordonBaselineDiffers
        expr: >
          cordon_ceilings_info and on (job, sha256) (
            2 * count by (job, sha256) (cordon_ceilings_info)
            <= on (job) group_left count by (job) (cordon_ceilings_info))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The host's ceilings differ from the fleet's. Run `cordon status` there.
      - alert: CordonStaleFiles
        expr: cordon_stale_files > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Files have changed, and are not in force. Run `cordon status`.
      - alert: CordonSinkFailing
        expr: cordon_sink_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} cannot deliver. Run `cordon sink status`.
      - alert: CordonSinkBehind
        expr: cordon_sink_backlog_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} is more than 15 minutes behind the log.
      - alert: CordonSinkSetAside
        expr: increase(cordon_sink_set_aside_events_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} had events refused. Mend the cause, then run `cordon sink replay --set-aside`.
