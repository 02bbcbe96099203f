# promtool test rules rules.test.yml. Time starts at 06:00 on the first day.
rule_files: [rules.yml]
evaluation_interval: 5m
tests:
  - name: three ordinary nights page nobody
    interval: 5m
    input_series:
      # Dusk drifts for an hour, then the frames are dark until morning.
      - series: m2a_status{stream="road", status="drifting"}
        values: 0x143 1x11 0x275 1x11 0x275 1x11 0x131
      - series: m2a_status{stream="road", status="dark"}
        values: 0x155 1x131 0x155 1x131 0x155 1x131
      - series: m2a_agreement{stream="road"}
        values: 0.9x155 0.1x131 0.9x155 0.1x131 0.9x155 0.1x131
      - series: m2a_class_share{stream="road", class="car"}
        values: 1x863
      # This one is switched off for twelve hours each night.
      - series: m2a_last_frame_timestamp_seconds{stream="tank"}
        values: 0+300x143 42900x143 86400+300x143 129300x143 172800+300x143 215700x143
      - series: m2a_status{stream="tank", status="silent"}
        values: 0x143 1x143 0x143 1x143 0x143 1x143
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
      - series: m2a_status{stream="moved", status="drifting"}
        values: 0x347 1x20
      - series: m2a_status{stream="frozen", status="stuck"}
        values: 0x347 1x20
      - series: m2a_status{stream="covered", status="blank"}
        values: 0x347 1x20
      - series: m2a_guard_verdict{stream="covered", verdict="doubtful"}
        values: 0x347 1x20
      - series: m2a_status{stream="dead", status="silent"}
        values: 0x347 1x20
      - series: m2a_status{stream="new", status="silent"}
        values: _x347 1x20
      # This one sends a frame every two hours, and isn't silent.
      - series: m2a_last_frame_timestamp_seconds{stream="slow"}
        values: 0+300x335 100800x32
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
          - {labels: '{alertname="M2ADrift", stream="moved"}', value: 1}
          - {labels: '{alertname="M2AStuck", stream="frozen"}', value: 1}
          - {labels: '{alertname="M2ABlank", stream="covered"}', value: 1}
          - {labels: '{alertname="M2ACollapse", stream="collapsed"}', value: 1}
          - {labels: '{alertname="M2AGuardFellBack", stream="guarded"}', value: 1}
          - {labels: '{alertname="M2ACameraSilent", stream="dead"}', value: 1}
          - {labels: '{alertname="M2ANewCameraSilent", stream="new"}', value: 1}
          - {labels: '{alertname="M2AOverloaded"}', value: 1}
          - {labels: '{alertname="M2AStoreFailing"}', value: 1}

  - name: an empty scene, a single class and a model that doesn't learn are no trouble
    interval: 5m
    input_series:
      - {series: 'm2a_stream_info{stream="empty", task="detection", learns="true"}', values: 1x20}
      - {series: 'm2a_stream_info{stream="one-class", task="detection", learns="true"}', values: 1x20}
      - {series: 'm2a_stream_info{stream="blind", task="detection", learns="true"}', values: 1x20}
      - {series: 'm2a_agreement{instance="a", stream="empty"}', values: 1x20}
      - {series: 'm2a_class_share{instance="a", stream="empty", class="fish"}', values: 0x20}
      - {series: 'm2a_agreement{instance="a", stream="one-class"}', values: 0.2x20}
      - {series: 'm2a_class_share{instance="a", stream="one-class", class="fish"}', values: 1x20}

      - {series: 'm2a_stream_info{stream="onnx", task="classification", learns="false"}', values: 1x20}
      - {series: 'm2a_stream_info{stream="doubted", task="classification", learns="false"}', values: 1x20}
      - {series: 'm2a_agreement{instance="b", stream="onnx"}', values: 0.2x20}
      - {series: 'm2a_class_share{instance="b", stream="onnx", class="cod"}', values: 1x20}
      - {series: 'm2a_agreement{instance="b", stream="doubted"}', values: 0.2x20}
      - {series: 'm2a_guard_verdict{instance="b", stream="doubted", verdict="doubtful"}', values: 1x20}

      - {series: 'm2a_stream_info{stream="no-tags", task="multi-label", learns="true"}', values: 1x20}
      - {series: 'm2a_stream_info{stream="lost-tags", task="multi-label", learns="true"}', values: 1x20}
      - {series: 'm2a_class_share{instance="c", stream="no-tags", class="fish"}', values: 0x20}
      - {series: 'm2a_agreement{instance="c", stream="lost-tags"}', values: 0.1x20}
      - {series: 'm2a_class_share{instance="c", stream="lost-tags", class="fish"}', values: 0x20}

      # This one has collapsed.
      - {series: 'm2a_agreement{instance="a", stream="blind"}', values: 0.1x20}
      - {series: 'm2a_class_share{instance="a", stream="blind", class="fish"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, stream) (ALERTS)
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="M2ADetectorBlind", stream="blind"}', value: 1}
          - {labels: '{alertname="M2ADetectorBlind", stream="lost-tags"}', value: 1}

  - name: alerts follow the status, and what was also so yesterday raises none
    interval: 5m
    input_series:
      - {series: 'm2a_status{stream="murky", status="degraded"}', values: 0x347 1x20}
      - {series: 'm2a_status{stream="misty-mornings", status="degraded"}', values: 0x59 1x20 0x266 1x20}
      - {series: 'm2a_status{stream="lamp", status="dark"}', values: 0x347 1x20}
      - {series: 'm2a_status{stream="night", status="dark"}', values: 0x59 1x20 0x266 1x20}
      - {series: 'm2a_status{stream="first-night", status="dark"}', values: _x347 1x20}
      - {series: 'm2a_status{stream="off", status="silent"}', values: 0x347 1x20}
      - {series: 'm2a_guard_verdict{stream="off", verdict="doubtful"}', values: 0x344 1x23}
      - {series: 'm2a_status{stream="grey-nights", status="blank"}', values: 0x59 1x20 0x266 1x20}
      - {series: 'm2a_accuracy{stream="harmed", of="difference", bound="high"}', values: -0.02x368}
      - {series: 'm2a_last_labelled_timestamp_seconds{stream="harmed"}', values: 100000x368}
      - {series: 'm2a_accuracy{stream="long-ago", of="difference", bound="high"}', values: -0.02x368}
      - {series: 'm2a_last_labelled_timestamp_seconds{stream="long-ago"}', values: 0x368}
      - {series: 'm2a_last_labelled_timestamp_seconds{stream="unsure"}', values: 100000x368}
      - {series: 'm2a_accuracy{stream="unsure", of="difference", bound="high"}', values: 0.01x368}
      - {series: 'm2a_accuracy{stream="unsure", of="difference", bound="low"}', values: -0.2x368}
    promql_expr_test:
      - expr: count by (alertname, stream) (ALERTS)
        eval_time: 30h
        exp_samples:
          - {labels: '{alertname="M2ADegraded", stream="murky"}', value: 1}
          - {labels: '{alertname="M2ADark", stream="lamp"}', value: 1}
          - {labels: '{alertname="M2AWorseThanFrozen", stream="harmed"}', value: 1}

  - name: a server that is stopped pages for as long as it stays so
    interval: 5m
    input_series:
      - series: up{job="m2a", instance="a"}
        values: 1x11 0x3000
      - series: m2a_queue_limit_frames{job="m2a", instance="a"}
        values: 256x11 stale
    promql_expr_test:
      - {expr: ALERTS, eval_time: 55m, exp_samples: []}
      - &down
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: [{labels: '{alertname="M2AServerDown", severity="page"}', value: 1}]
      - {<<: *down, eval_time: 10d}

  - name: so does the only pod, when it leaves service discovery
    interval: 5m
    input_series:
      - series: m2a_queue_limit_frames{job="pods", instance="a"}
        values: 256x11 stale
    promql_expr_test: [*down, {<<: *down, eval_time: 6d}]

  - name: so does a pod that listens briefly between crashes, and has never served
    interval: 15s
    input_series:
      - series: up{job="pods", app_kubernetes_io_name="m2a", instance="a"}
        values: 0x19 1 0x18 1 0x18 1 0x18 1 0x18
    promql_expr_test: [{<<: *down, eval_time: 10m}, {<<: *down, eval_time: 20m}]

  - name: one pod of three pages when it leaves service discovery
    interval: 5m
    input_series:
      - series: m2a_queue_limit_frames{job="pods", instance="a"}
        values: 256x600
      - series: m2a_queue_limit_frames{job="pods", instance="b"}
        values: 256x600
      - series: m2a_queue_limit_frames{job="pods", instance="c"}
        values: 256x11 stale
    promql_expr_test:
      - &missing
        <<: *down
        exp_samples: [{labels: '{alertname="M2APodMissing", severity="page"}', value: 1}]
      - {<<: *missing, eval_time: 24h}
      - {expr: ALERTS, eval_time: 26h, exp_samples: []}

  - name: and when it is listed but doesn't answer
    interval: 5m
    input_series:
      - series: m2a_queue_limit_frames{job="pods", instance="a"}
        values: 256x600
      - series: up{job="pods", app_kubernetes_io_name="m2a", instance="c"}
        values: 0x600
    promql_expr_test: [*missing, {<<: *missing, eval_time: 2d}]

  - name: a restart, a pod seen twice as it moves, and another program's outage page nobody
    interval: 1m
    input_series:
      - series: m2a_queue_limit_frames{job="pods", instance="first"}
        values: 256x29 stale
      - series: m2a_queue_limit_frames{job="pods", instance="second"}
        values: _x36 256x55 stale
      - series: m2a_queue_limit_frames{job="pods", instance="third"}
        values: _x88 256x100
      - series: up{job="database"}
        values: 0x188
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[3h])
        eval_time: 3h
        exp_samples: []
