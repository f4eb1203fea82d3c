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

  - name: one host of a fleet loses BPF LSM, and a fleet that never had it is left alone
    interval: 1m
    input_series:
      - {series: 'cordon_enforcer_in_use{job="fleet",instance="a",enforcer="bpf-lsm"}', values: 1x30}
      - {series: 'cordon_enforcer_in_use{job="fleet",instance="b",enforcer="bpf-lsm"}', values: 1x10 0x20}
      - {series: 'cordon_enforcer_in_use{job="fleet",instance="a",enforcer="landlock"}', values: 0x30}
      - {series: 'cordon_enforcer_in_use{job="alone",instance="c",enforcer="bpf-lsm"}', values: 1x10 0x20}
      - {series: 'cordon_enforcer_in_use{job="laptops",instance="d",enforcer="bpf-lsm"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: CordonBpfLsmFallback}
      - eval_time: 20m
        alertname: CordonBpfLsmFallback
        exp_alerts:
          - exp_labels: {severity: warning, job: fleet, instance: b, enforcer: bpf-lsm}
            exp_annotations: &fallback
              summary: The host enforces without BPF LSM. Run `cordon status` there for the reason.
          - exp_labels: {severity: warning, job: alone, instance: c, enforcer: bpf-lsm}
            exp_annotations: *fallback

  - name: a rollout misses one host, and another fleet is split in half
    interval: 1m
    input_series:
      - {series: 'cordon_ceilings_info{job="fleet",instance="a",sha256="old"}', values: 1x10 stale}
      - {series: 'cordon_ceilings_info{job="fleet",instance="a",sha256="new"}', values: _x11 1x60}
      - {series: 'cordon_ceilings_info{job="fleet",instance="b",sha256="old"}', values: 1x20 stale}
      - {series: 'cordon_ceilings_info{job="fleet",instance="b",sha256="new"}', values: _x21 1x50}
      - {series: 'cordon_ceilings_info{job="fleet",instance="c",sha256="old"}', values: 1x70}
      - {series: 'cordon_ceilings_info{job="pair",instance="d",sha256="old"}', values: _x21 1x50}
      - {series: 'cordon_ceilings_info{job="pair",instance="e",sha256="new"}', values: _x21 1x50}
    alert_rule_test:
      - {eval_time: 45m, alertname: CordonBaselineDiffers}
      - eval_time: 60m
        alertname: CordonBaselineDiffers
        exp_alerts:
          - exp_labels: {severity: warning, job: fleet, instance: c, sha256: old}
            exp_annotations: &differs
              summary: The host's ceilings differ from the fleet's. Run `cordon status` there.
          - exp_labels: {severity: warning, job: pair, instance: d, sha256: old}
            exp_annotations: *differs
          - exp_labels: {severity: warning, job: pair, instance: e, sha256: new}
            exp_annotations: *differs
