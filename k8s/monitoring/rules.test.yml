# promtool test rules rules.test.yml. Time starts at 06:00 on the first day.
rule_files: [rules.yml]
evaluation_interval: 5m
tests:
  - name: three ordinary nights page nobody
    interval: 5m
    input_series:
      # Dusk drifts for an hour, then the frames are dark until morning.
      - series: m2a_drift{stream="road"}
        values: 0.1x143 0.6x143 0.1x143 0.6x143 0.1x143 0.6x143
      - series: m2a_dark_ratio{stream="road"}
        values: 0x155 1x131 0x155 1x131 0x155 1x131
      - series: m2a_agreement{stream="road"}
        values: 0.9x155 0.1x131 0.9x155 0.1x131 0.9x155 0.1x131
      - series: m2a_class_share{stream="road", class="car"}
        values: 1x863
      # This one is switched off for twelve hours each night.
      - series: m2a_last_frame_timestamp_seconds{stream="tank"}
        values: 0+300x143 42900x143 86400+300x143 129300x143 172800+300x143 215700x143
    promql_expr_test:
      - expr: count_over_time(ALERTS{severity="page", alertstate="firing"}[72h])
        eval_time: 71h
        exp_samples: []
      - expr: count_over_time(ALERTS{alertstate="firing"}[46h])
        eval_time: 71h
        exp_samples: []

  - name: each trouble raises its own alert
    interval: 5m
    input_series:
      - series: m2a_drift{stream="fogged"}
        values: 0.1x347 0.6x20
      - series: m2a_agreement{stream="collapsed"}
        values: 0.9x347 0.2x20
      - series: m2a_class_share{stream="collapsed", class="cod"}
        values: 0.3x347 0.95x20
      - series: m2a_agreement{stream="one-fish"}
        values: 0.9x368
      - series: m2a_class_share{stream="one-fish", class="cod"}
        values: 1x368
      - series: m2a_guard_verdict{stream="guarded", verdict="doubtful"}
        values: 0x347 1x20
      - series: m2a_last_frame_timestamp_seconds{stream="dead"}
        values: 0+300x347 104100x20
      - series: m2a_last_frame_timestamp_seconds{stream="new"}
        values: _x347 104100x20
      - series: m2a_requests_total{instance="a", route="/predict", status="200"}
        values: 0+100x368
      - series: m2a_requests_total{instance="a", route="/predict", status="429"}
        values: 0x347 0+100x20
      - series: m2a_store_failures_total{instance="a", operation="save"}
        values: 0x347 0+1x20
    promql_expr_test:
      - expr: ALERTS
        eval_time: 28h
        exp_samples: []
      - expr: count by (alertname, stream) (ALERTS{alertstate="firing"})
        eval_time: 30h
        exp_samples:
          - {labels: '{alertname="M2ADrift", stream="fogged"}', value: 1}
          - {labels: '{alertname="M2ACollapse", stream="collapsed"}', value: 1}
          - {labels: '{alertname="M2AGuardFellBack", stream="guarded"}', value: 1}
          - {labels: '{alertname="M2ACameraSilent", stream="dead"}', value: 1}
          - {labels: '{alertname="M2ANewCameraSilent", stream="new"}', value: 1}
          - {labels: '{alertname="M2AOverloaded"}', value: 1}
          - {labels: '{alertname="M2AStoreFailing"}', value: 1}
