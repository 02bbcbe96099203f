# Only `severity: page` should wake anyone. Streams are grouped by name, since one may move
# between pods. Replays name theirs replay-…, and are left out.
groups:
  - name: m2a
    rules:
      # Servers are counted, not named, since a pod comes back under another address. Each has
      # this series from when its model is loaded, whatever its job is called.
      - record: m2a:serving:count
        expr: count(m2a_queue_limit_frames) or vector(0)

      # By an average, since one that keeps crashing answers now and then.
      - record: m2a:unreachable:count
        expr: |
          count(
            avg_over_time(up{job="m2a"}[2m]) < 0.5
            or avg_over_time(up{app_kubernetes_io_name="m2a"}[2m]) < 0.5
          )

      - record: m2a:detector:class_share
        expr: sum by (stream) (m2a_class_share and on (stream) m2a_stream_info{task="detection"})

      # The tasks whose answer for an empty scene is nothing.
      - record: m2a:may_be_empty:class_share
        expr: |
          sum by (stream) (
            m2a_class_share and on (stream) m2a_stream_info{task=~"detection|multi-label"}
          )

      - record: m2a:not_learning:agreement
        expr: max by (stream) (m2a_agreement and on (stream) m2a_stream_info{learns="false"})

      # The server works out each stream's status. A silent one's other figures are out of date.
      - record: m2a:silent:status
        expr: min by (stream) (m2a_status{status="silent"}) == 1

      - record: m2a:silent:seconds
        expr: |
          time() - max by (stream) (m2a_last_frame_timestamp_seconds{stream!~"replay-.*"})
          and on (stream) m2a:silent:status

      # With no picture to answer, the figures of a stream's models mean nothing.
      - record: m2a:no_picture:status
        expr: m2a:silent:status or max by (stream) (m2a_status{status=~"dark|blank|stuck"}) == 1

      - alert: M2AServerDown
        expr: |
          m2a:serving:count == 0
          and on () (m2a:unreachable:count or last_over_time(m2a_queue_limit_frames[7d]))
        for: 10m
        labels: {severity: page}
        annotations:
          summary: No m2a server is serving
          description: >-
            No frame is answered, and the cameras' own alerts can't fire. See whether it runs, and
            read its log: `docker compose logs m2a`, or `kubectl logs --previous m2a-0`.

      - alert: M2APodMissing
        # The minimum passes over the moment when a pod and its replacement are both seen.
        expr: |
          m2a:serving:count > 0
          and on () (
            m2a:unreachable:count
            or m2a:serving:count < max_over_time(min_over_time(m2a:serving:count[10m])[1d:5m])
          )
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "An m2a pod is missing, which leaves {{ $value }} to serve"
          description: >-
            `kubectl get pods -l app.kubernetes.io/name=m2a` shows which. If you removed it on
            purpose, silence this alert for a day.

      - alert: M2ADrift
        expr: |
          max by (stream) (m2a_status{status="drifting", stream!~"replay-.*"}) == 1
          unless max by (stream) (
            max_over_time(m2a_status{status=~"degraded|drifting"}[1h] offset 23h30m)
          ) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} no longer looks like its baseline, nor like this time yesterday"
          description: >-
            Look at the camera for a fogged lens, cloudy water or a moved mount. If the new scene
            is normal, POST /baseline?stream={{ $labels.stream }}.

      - alert: M2ADegraded
        expr: |
          max by (stream) (m2a_status{status="degraded", stream!~"replay-.*"}) == 1
          unless max by (stream) (
            max_over_time(m2a_status{status=~"degraded|drifting"}[1h] offset 23h30m)
          ) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} is foggy, noisy or blurred, and wasn't at this time yesterday"
          description: >-
            The live page says which, and shows the frame. Clean the lens or, if the new look is
            normal, POST /baseline?stream={{ $labels.stream }}.

      - alert: M2ADark
        # A camera's first night can't be told from a fault, so it needs a day of history.
        expr: |
          max by (stream) (m2a_status{status="dark", stream!~"replay-.*"}) == 1
          and max by (stream) (max_over_time(m2a_status{status="dark"}[2h] offset 23h)) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} is dark, and wasn't at this time yesterday"
          description: Check the lamp, and whether something covers the lens.

      - alert: M2ABlank
        # In the dark, some cameras turn their gain up until the picture is grey noise.
        expr: |
          max by (stream) (m2a_status{status="blank", stream!~"replay-.*"}) == 1
          unless max by (stream) (
            max_over_time(m2a_status{status=~"blank|dark"}[1h] offset 23h30m)
          ) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} shows nothing, and did at this time yesterday"
          description: Check whether something covers the lens, or a light shines into it.

      - alert: M2AStuck
        expr: max by (stream) (m2a_status{status="stuck", stream!~"replay-.*"}) == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.stream }} keeps sending the same picture"
          description: Its answers describe the past. Restart the camera, or the recorder after it.

      - alert: M2AWorseThanFrozen
        # Labels say nothing about later frames, so it ends half a day after the last.
        expr: |
          max by (stream) (m2a_accuracy{of="difference", bound="high"}) < 0
          and time() - max by (stream) (m2a_last_labelled_timestamp_seconds) < 12 * 3600
          unless on (stream) m2a:silent:status
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "By your labels, {{ $labels.stream }} was less accurate than the frozen model"
          description: >-
            The guard has these labels too, if it is on. Review today's frames. If it lasts, set
            `method` to source for this stream, or retrain on its export.

      - alert: M2AGuardFellBack
        expr: |
          max by (stream) (m2a_guard_verdict{verdict="doubtful", stream!~"replay-.*"}) == 1
          unless max by (stream) (m2a_status{status="healthy"}) == 1
          unless on (stream) m2a:no_picture:status
          unless on (stream) m2a:not_learning:agreement
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} has been served by the frozen model for half an hour"
          description: >-
            Adapting was doing harm, and the guard keeps trying again. GET
            /state?stream={{ $labels.stream }} says why. Undo a recent change of settings, or POST
            a few labelled frames to /feedback.

      - alert: M2ACollapse
        # A detector may well see one class, and in murky frames more of it than the frozen model.
        expr: |
          max by (stream) (m2a_agreement{stream!~"replay-.*"}) < 0.4
          and max by (stream) (m2a_class_share) > 0.8
          unless max by (stream) (m2a_guard_verdict{verdict="doubtful"}) == 1
          unless on (stream) m2a:no_picture:status
          unless on (stream) m2a:detector:class_share
          unless on (stream) m2a:not_learning:agreement
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.stream }} answers one class, against the frozen model"
          description: >-
            POST /reset?stream={{ $labels.stream }} or restore a snapshot, and make sure that
            `guard` is on.

      - alert: M2ADetectorBlind
        # On an empty scene, both models agree that there is nothing.
        expr: |
          max by (stream) (m2a_agreement{stream!~"replay-.*"}) < 0.4
          and on (stream) m2a:may_be_empty:class_share < 0.1
          unless max by (stream) (m2a_guard_verdict{verdict="doubtful"}) == 1
          unless on (stream) m2a:no_picture:status
          unless on (stream) m2a:not_learning:agreement
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.stream }} finds nothing where the frozen model finds objects"
          description: >-
            POST /reset?stream={{ $labels.stream }} or restore a snapshot, and make sure that
            `guard` is on.

      - alert: M2ACameraSilent
        # A camera that was also off at this time yesterday is asleep, until it has slept 18 hours.
        expr: |
          m2a:silent:seconds > 18 * 3600
          or (
            m2a:silent:seconds
            and max by (stream) (m2a_last_frame_timestamp_seconds offset 23h) > time() - 23 * 3600 - 900
            and max by (stream) (m2a_last_frame_timestamp_seconds offset 25h) > time() - 25 * 3600 - 900
          )
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.stream }} has sent no frame for {{ $value | humanizeDuration }}"
          description: >-
            Check the camera and the feeder's log. If the camera is retired, DELETE
            /streams?stream={{ $labels.stream }}.

      - alert: M2ANewCameraSilent
        expr: |
          m2a:silent:seconds
          unless max by (stream) (m2a_last_frame_timestamp_seconds offset 25h)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} is silent, and too new to know whether it sleeps at this hour"
          description: Check the camera and the feeder's log, unless it is switched off at night.

      - alert: M2AOverloaded
        expr: |
          sum by (instance) (rate(m2a_requests_total{status="429"}[10m]))
          / sum by (instance) (rate(m2a_requests_total{route=~"/predict|.*/infer"}[10m])) > 0.05
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanizePercentage }} of its requests"
          description: Set `budget` to auto, lower the cameras' frame rate, or add a pod.

      - alert: M2AStoreFailing
        expr: sum by (instance) (increase(m2a_store_failures_total[10m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} can't save or load state"
          description: >-
            Serving goes on, but a restart would lose what is unsaved. The log's `store failure`
            lines give the cause; free the disk or bring the bucket back.
