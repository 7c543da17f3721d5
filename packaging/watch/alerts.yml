# Alerts on `kvmlat watch --metrics`. List this file under rule_files, and name the scrape job kvmlat.
groups:
  - name: kvmlat
    rules:
      # increase() misses what a counter has counted before its first scrape. The second line of each rule finds that.
      - alert: KvmlatSpike
        expr: >
          increase(kvmlat_spikes_total[10m]) > 0
          or (kvmlat_spikes_total > 0 unless kvmlat_spikes_total offset 10m)
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.vm }} on {{ $labels.instance }} was later than its threshold"
          description: Run `kvmlat report` on the watch's directory for the cause.
      - alert: KvmlatOverrun
        expr: >
          increase(kvmlat_overruns_total[10m]) > 0
          or (kvmlat_overruns_total > 0 unless kvmlat_overruns_total offset 10m)
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.vm }} on {{ $labels.instance }} has missed whole periods"
      # node_exporter goes on serving the last file of a watch that has died, so figures that stand still count too.
      - alert: KvmlatBlind
        expr: >
          kvmlat_watched == 0
          or kvmlat_lag_seconds > 300
          or delta(kvmlat_vouched_seconds[10m]) < 0.99 * delta(kvmlat_run_seconds[10m])
          or kvmlat_run_seconds == 0
          or changes(kvmlat_run_seconds[10m]) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A spike of {{ $labels.vm }} on {{ $labels.instance }} would go unseen"
          description: The watch, the VM, its agent or its tester is gone, or events are being lost.
      - alert: KvmlatIncomplete
        expr: kvmlat_incomplete == 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "The run of {{ $labels.vm }} on {{ $labels.instance }} has a gap, and can pass no gate"
          description: Run `kvmlat report` on the watch's directory for the reason.
      - alert: KvmlatDown
        expr: up{job="kvmlat"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "kvmlat watch on {{ $labels.instance }} does not answer"
