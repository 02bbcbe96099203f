rule_files: [class-alert.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'm2a_answers_total{stream="swarm", class="jellyfish"}', values: 0+30x30}
      - {series: 'm2a_answers_total{stream="swarm", class="fish"}', values: 0+30x30}
      - {series: 'm2a_answers_total{stream="stray", class="jellyfish"}', values: 0x15 1x15}
      - {series: 'm2a_answers_total{stream="stray", class="fish"}', values: 0+60x30}
    alert_rule_test:
      - eval_time: 25m
        alertname: M2AClassSeen
        exp_alerts:
          - exp_labels: {stream: swarm, class: jellyfish, severity: warning}
            exp_annotations: {summary: jellyfish is 50% of what swarm sees}
