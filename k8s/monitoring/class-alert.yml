# An example of an alert on a class. Put in your own class and limits, and add it to rules.yml.
groups:
  - name: m2a-classes
    rules:
      - alert: M2AClassSeen
        # A share of the answers, so that neither the frame rate nor one wrong frame matters.
        expr: |
          sum by (stream, class) (increase(m2a_answers_total{class="jellyfish"}[10m]))
          / on (stream) group_left sum by (stream) (increase(m2a_answers_total[10m])) > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.class }} is {{ $value | humanizePercentage }} of what {{ $labels.stream }} sees"
