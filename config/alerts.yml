# Prometheus alerting rules for novasched. List this file under `rule_files`.
groups:
  - name: novasched
    rules:
      - alert: NovaschedNoWorkerReady
        expr: absent(novasched_ready == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker is taking requests, so nothing can boot or move.

      - alert: NovaschedWorkerNotReady
        expr: novasched_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready; `novasched health` says why."

      - alert: NovaschedFleetStale
        expr: novasched_snapshot_age_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read Nova's or Placement's database."

      - alert: NovaschedCellDown
        expr: novasched_cells_down > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A cell's database does not answer, and its hosts are left out.

      - alert: NovaschedRequestsFailing
        expr: sum(increase(novasched_decisions_total{outcome="failed"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Requests are failing for want of a service; the audit log has the cause.

      - alert: NovaschedManyRefusals
        expr: |
          sum(increase(novasched_decisions_total{outcome="refused"}[30m])) > 10
          and sum(rate(novasched_decisions_total{outcome="refused"}[30m]))
              > 0.2 * sum(rate(novasched_decisions_total[30m]))
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of requests find no host; novasched_refusals_total has the causes.

      - alert: NovaschedClaimsMayHaveLeaked
        expr: min_over_time(novasched_undos_waiting[10m]) > 0 or increase(novasched_answers_in_doubt_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Allocations may be left without a guest; the audit log names the instances.

      - alert: NovaschedCloudFilesDiffer
        expr: novasched_workers_with_other_cloud_file > 0 or novasched_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A reload has failed, or workers have different cloud files; `novasched health` says which and why.
