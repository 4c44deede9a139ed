# promtool test rules deploy/prometheus/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a stall is raised, and a slow fill or a slow denoiser is not
    interval: 1m
    input_series:
      - {series: 'sfbd_waiting_for_denoisers{instance="stalled"}', values: 0x9 1x20}
      - {series: 'sfbd_refreshed_samples_total{instance="stalled"}', values: 0+50x9 450x20}
      - {series: 'sfbd_cache_filled{instance="stalled"}', values: 1x30}
      - {series: 'sfbd_waiting_for_denoisers{instance="filling"}', values: 1x30}
      - {series: 'sfbd_refreshed_samples_total{instance="filling"}', values: 0x30}
      - {series: 'sfbd_cache_filled{instance="filling"}', values: 0+0.01x30}
      - {series: 'sfbd_waiting_for_denoisers{instance="slow"}', values: 1x30}
      - {series: 'sfbd_refreshed_samples_total{instance="slow"}', values: 0+1x30}
      - {series: 'sfbd_cache_filled{instance="slow"}', values: 1x30}
      - {series: 'sfbd_waiting_for_denoisers{instance="paused"}', values: 0x30}
      - {series: 'sfbd_refreshed_samples_total{instance="paused"}', values: 450x30}
      - {series: 'sfbd_cache_filled{instance="paused"}', values: 1x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}
      - expr: count by (alertname, alertstate, instance) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DenoiserStalled", alertstate="firing", instance="stalled"}', value: 1}

  - name: KID is stale if it stops or never comes, but not if it is turned off
    interval: 1m
    input_series:
      - {series: 'sfbd_step{instance="stopped"}', values: 0+100x30}
      - {series: 'sfbd_kid_step{instance="stopped"}', values: 0+100x9 900x20}
      - {series: 'sfbd_evaluation_interval_steps{instance="stopped"}', values: 100x30}
      - {series: 'sfbd_step{instance="never"}', values: 0+100x30}
      - {series: 'sfbd_evaluation_interval_steps{instance="never"}', values: 100x30}
      - {series: 'sfbd_step{instance="fresh"}', values: 100+100x30}
      - {series: 'sfbd_kid_step{instance="fresh"}', values: 0+100x30}
      - {series: 'sfbd_evaluation_interval_steps{instance="fresh"}', values: 100x30}
      - {series: 'sfbd_step{instance="off"}', values: 0+100x30}
      - {series: 'sfbd_evaluation_interval_steps{instance="off"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, alertstate, instance) (ALERTS)
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="KidStale", alertstate="firing", instance="stopped"}', value: 1}
          - {labels: '{alertname="KidStale", alertstate="firing", instance="never"}', value: 1}

  - name: a loss that jumps is raised, unless pretraining has just ended
    interval: 1m
    input_series:
      - {series: 'sfbd_loss{instance="training"}', values: 0.2x89 0.9x20}
      - {series: 'sfbd_phase{instance="training", phase="pretraining"}', values: 0x110}
      - {series: 'sfbd_loss{instance="pretraining"}', values: 0.2x89 0.9x20}
      - {series: 'sfbd_phase{instance="pretraining", phase="pretraining"}', values: 1x110}
      - {series: 'sfbd_loss{instance="switched"}', values: 0.2x89 0.9x20}
      - {series: 'sfbd_phase{instance="switched", phase="pretraining"}', values: 1x89 0x20}
      - {series: 'sfbd_loss{instance="steady"}', values: 0.2x110}
      - {series: 'sfbd_phase{instance="steady", phase="pretraining"}', values: 0x110}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 89m, exp_samples: []}
      - expr: count by (alertname, alertstate, instance) (ALERTS)
        eval_time: 102m
        exp_samples:
          - {labels: '{alertname="LossDiverging", alertstate="firing", instance="training"}', value: 1}
          - {labels: '{alertname="LossDiverging", alertstate="firing", instance="pretraining"}', value: 1}

  - name: many skipped steps and lasting drift are raised, and a little of either is not
    interval: 1m
    input_series:
      - {series: 'sfbd_step{instance="bad"}', values: 0+100x30}
      - {series: 'sfbd_errors_total{instance="bad", kind="skipped_step"}', values: 0+20x30}
      - {series: 'sfbd_drift{instance="bad"}', values: -0.8x30}
      - {series: 'sfbd_step{instance="good"}', values: 0+100x30}
      - {series: 'sfbd_errors_total{instance="good", kind="skipped_step"}', values: 0+1x30}
      - {series: 'sfbd_drift{instance="good"}', values: 0.9x5 0.2x25}
    promql_expr_test:
      - expr: count by (alertname, alertstate, instance) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="StepsNotFinite", alertstate="firing", instance="bad"}', value: 1}
          - {labels: '{alertname="CacheDrifting", alertstate="firing", instance="bad"}', value: 1}

  - name: a trainer that has gone is raised, unless its run had ended
    interval: 1m
    input_series:
      - {series: 'up{job="trainer", instance="crashed"}', values: 1x4 0x20}
      - {series: 'sfbd_phase{job="trainer", instance="crashed", phase="finished"}', values: 0x4 stale}
      - {series: 'up{job="trainer", instance="done"}', values: 1x4 0x20}
      - {series: 'sfbd_phase{job="trainer", instance="done", phase="finished"}', values: 0x3 1 stale}
    promql_expr_test:
      - expr: count by (alertname, alertstate, instance) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TrainerDown", alertstate="firing", instance="crashed"}', value: 1}
