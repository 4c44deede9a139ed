groups:
  - name: sfbd
    rules:
      # Under either pacing, the trainer ends up waiting when nothing is delivered.
      - alert: DenoiserStalled
        expr: >-
          sfbd_waiting_for_denoisers == 1
          and changes(sfbd_refreshed_samples_total[3m]) == 0
          and changes(sfbd_cache_filled[3m]) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Training waits for denoisers that deliver nothing. Check their logs, or start one.

      # In steps, so that a pause raises nothing and any speed of training fits.
      - alert: KidStale
        expr: >-
          sfbd_step - (sfbd_kid_step or 0 * sfbd_step) > 3 * (sfbd_evaluation_interval_steps > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: KID is over three evaluations old, so it cannot steer γ. Check the evaluator.

      # Pretraining has a loss of its own, so the hour compared with must lie after it.
      - alert: LossDiverging
        expr: >-
          avg_over_time(sfbd_loss[5m]) > 2 * avg_over_time(sfbd_loss[1h] offset 15m)
          unless ignoring (phase) (
            max_over_time(sfbd_phase{phase="pretraining"}[75m]) == 1
            and ignoring (phase) sfbd_phase{phase="pretraining"} == 0
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The loss is over twice the last hour's. Lower train.learning_rate.

      - alert: StepsNotFinite
        expr: rate(sfbd_errors_total{kind="skipped_step"}[10m]) > ignoring (kind) 0.05 * rate(sfbd_step[10m])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of steps have a NaN or infinite gradient. Lower train.learning_rate.

      - alert: CacheDrifting
        expr: abs(sfbd_drift) > 0.6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cache is gaining grain or losing detail. `sfbd admin status` says what to change.

      - alert: TrainerDown
        expr: >-
          up{job="trainer"} == 0
          unless ignoring (phase) last_over_time(sfbd_phase{phase=~"finished|stopped"}[7d]) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The trainer does not answer, and its run has not ended. Check its log.
