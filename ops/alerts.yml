groups:
  - name: slaterank
    rules:
      - alert: SlaterankDown
        expr: >-
          up{job="slaterank"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: SlaterankWorkersSilent
        expr: >-
          time() - max by (instance) (slaterank_heartbeat_seconds) > 30
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "No worker of {{ $labels.instance }} reports."

      - alert: SlaterankErrors
        expr: >-
          sum(rate(slaterank_errors_total[5m])) / sum(rate(slaterank_requests_total[5m])) > 0.02
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Over 2% of requests fail or are refused."

      - alert: SlaterankDegraded
        expr: >-
          sum(rate(slaterank_degraded_total[5m])) / sum(rate(slaterank_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Over 5% of answers lack features: look at Redis."

      - alert: SlaterankSlow
        expr: >-
          histogram_quantile(0.99, sum by (le) (rate(slaterank_latency_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "One request in a hundred takes over 100 ms in its worker."

      - alert: SlaterankFeedbackStuck
        expr: >-
          (slaterank_feedback_failing > 0 or slaterank_feedback_behind_seconds > 60) and on
          (instance, worker) time() - slaterank_heartbeat_seconds < 30
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Feedback is not stored, or not applied."

      - alert: SlaterankInputBroken
        expr: >-
          max by (version, side, feature) (slaterank_input_alarm) > 0 and on (version) sum by
          (version) (rate(slaterank_requests_total[10m])) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.side }}.{{ $labels.feature }} is missing, or unlike anything in training."

      - alert: SlaterankInputDrift
        expr: >-
          max by (version, side, feature) (min_over_time(slaterank_input_drift[1d])) > 1 and on
          (version) sum by (version) (rate(slaterank_requests_total[10m])) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.side }}.{{ $labels.feature }} has been far from training for a day."

      - alert: SlaterankMiscalibrated
        expr: >-
          abs(ln(slaterank_live_calibration)) > 0.4 and slaterank_live_cases >= 100 and on
          (version) sum by (version) (rate(slaterank_requests_total[10m])) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "Predictions of {{ $labels.task }} are off by half or more."

      - alert: SlaterankNoBetterThanChance
        expr: >-
          slaterank_live_auc < 0.52 and slaterank_live_cases >= 1000 and on (version) sum by
          (version) (rate(slaterank_requests_total[10m])) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "The live AUC of {{ $labels.task }} is about 0.5."

      - alert: SlaterankNoReceipts
        expr: >-
          min(slaterank_live_unreceipted) > 0.5
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "Most slates come without their receipt, so outcomes are not monitored."
