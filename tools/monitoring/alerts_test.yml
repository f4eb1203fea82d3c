rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'cordon_sink_up{sink="siem"}', values: 1 0x20}
      - {series: 'cordon_audit_records_total{type="gap"}', values: 0x5 1x15}
    alert_rule_test:
      - {eval_time: 5m, alertname: CordonSinkFailing}
      - eval_time: 12m
        alertname: CordonSinkFailing
        exp_alerts:
          - exp_labels: {severity: warning, sink: siem}
            exp_annotations:
              summary: Sink siem cannot deliver. Run `cordon sink status`.
      - {eval_time: 4m, alertname: CordonAuditGap}
      - eval_time: 8m
        alertname: CordonAuditGap
        exp_alerts:
          - exp_labels: {severity: warning, type: gap}
            exp_annotations:
              summary: Records were lost. Run `cordon audit search --type gap`.
