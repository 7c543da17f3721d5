# Figures of a watch, one a minute, and the alerts that they must fire. `promtool test rules` reads this.
rule_files: [../../../../../packaging/watch/alerts.yml]
tests:
  - name: spikes before the first scrape fire, for ten minutes
    interval: 1m
    input_series:
      - {series: 'kvmlat_spikes_total{vm="early"}', values: 1x20}
      - {series: 'kvmlat_overruns_total{vm="early"}', values: 1x20}
      - {series: 'kvmlat_spikes_total{vm="quiet"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, vm) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="KvmlatSpike", vm="early"}', value: 1}
          - {labels: '{alertname="KvmlatOverrun", vm="early"}', value: 1}
      - {expr: ALERTS, eval_time: 12m, exp_samples: []}
  - name: the file of a watch that has died is no all-clear
    interval: 1m
    input_series:
      - {series: 'kvmlat_run_seconds{vm="dead"}', values: 60+60x9 600x20}
      - {series: 'kvmlat_vouched_seconds{vm="dead"}', values: 60+60x9 600x20}
      - {series: 'kvmlat_watched{vm="dead"}', values: 1x30}
      - {series: 'kvmlat_run_seconds{vm="alive"}', values: 60+60x30}
      - {series: 'kvmlat_vouched_seconds{vm="alive"}', values: 60+60x30}
      - {series: 'kvmlat_watched{vm="alive"}', values: 1x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 8m, exp_samples: []}
      - expr: count by (alertname, vm) (ALERTS{alertstate="firing"})
        eval_time: 26m
        exp_samples:
          - {labels: '{alertname="KvmlatBlind", vm="dead"}', value: 1}
  - name: a steady loss of a few percent is no all-clear
    interval: 1m
    input_series:
      - {series: 'kvmlat_run_seconds{vm="lossy"}', values: 60+60x30}
      - {series: 'kvmlat_vouched_seconds{vm="lossy"}', values: 58+58x30}
      - {series: 'kvmlat_incomplete{vm="lossy"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KvmlatBlind"}', value: 1}
          - {labels: '{alertname="KvmlatIncomplete"}', value: 1}
