rule_files: [../chart/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a failed read-back fires at once
    interval: 1m
    input_series:
      - {series: 'cleanslate_read_back_failures_total{pool="nfs"}', values: 0x9 1x80}
    alert_rule_test:
      - {alertname: CleanslateReadBackFailed, eval_time: 9m, exp_alerts: []}
      - alertname: CleanslateReadBackFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {pool: nfs, severity: critical}
            exp_annotations:
              summary: Pool nfs did not return what a scrub wrote. Check its storage; the volume stays unreleased.
      - {alertname: CleanslateReadBackFailed, eval_time: 80m, exp_alerts: []}
  - name: a scrub that keeps failing is not waiting
    interval: 1m
    input_series:
      - {series: 'cleanslate_scrubs_failing{pool="nfs"}', values: 1x30}
      - {series: 'cleanslate_deletes_waiting{pool="nfs"}', values: 0x30}
    alert_rule_test:
      - {alertname: CleanslateScrubFailing, eval_time: 10m, exp_alerts: []}
      - alertname: CleanslateScrubFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {pool: nfs, severity: warning}
            exp_annotations:
              summary: A scrub in pool nfs keeps failing. `kubectl cleanslate explain` on its PV says why.
      - {alertname: CleanslateDeleteWaiting, eval_time: 20m, exp_alerts: []}
  - name: a delete that waits is not failing
    interval: 1m
    input_series:
      - {series: 'cleanslate_scrubs_failing{pool="nfs"}', values: 0x30}
      - {series: 'cleanslate_deletes_waiting{pool="nfs"}', values: 1x30}
    alert_rule_test:
      - {alertname: CleanslateScrubFailing, eval_time: 20m, exp_alerts: []}
      - alertname: CleanslateDeleteWaiting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {pool: nfs, severity: info}
            exp_annotations:
              summary: A deleted volume in pool nfs waits on a hold or a grace period. It can still be restored.
  - name: a long scrub fires only once it stops advancing
    interval: 1m
    input_series:
      - {series: 'cleanslate_oldest_scrub_age_seconds{pool="nfs"}', values: 0+60x120}
      - {series: 'cleanslate_scrub_bytes_total{pool="nfs"}', values: 0+1000x60 60000x60}
    alert_rule_test:
      - {alertname: CleanslateScrubStalled, eval_time: 60m, exp_alerts: []}
      - alertname: CleanslateScrubStalled
        eval_time: 100m
        exp_alerts:
          - exp_labels: {pool: nfs, severity: warning}
            exp_annotations:
              summary: No scrub in pool nfs has advanced for half an hour. The pool may be full or hung.
  - name: a missing volume fires and a scrubbed one does not
    interval: 1m
    input_series:
      - {series: 'cleanslate_certificates_total{pool="nfs",outcome="scrubbed"}', values: 0+1x30}
      - {series: 'cleanslate_certificates_total{pool="nfs",outcome="missing"}', values: 0x19 1x10}
    alert_rule_test:
      - {alertname: CleanslateReleasedWithoutScrub, eval_time: 15m, exp_alerts: []}
      - alertname: CleanslateReleasedWithoutScrub
        eval_time: 25m
        exp_alerts:
          - exp_labels: {pool: nfs, outcome: missing, severity: warning}
            exp_annotations:
              summary: A volume in pool nfs was released as missing. Its data may remain.
  - name: a lost lock turns critical if its pod stays
    interval: 1m
    input_series:
      - {series: 'cleanslate_lost_locks_total{pool="nfs"}', values: 0x4 1x30}
      - {series: 'cleanslate_stale_volumes{pool="nfs"}', values: 0x4 1x30}
    alert_rule_test:
      - {alertname: CleanslateLockLost, eval_time: 4m, exp_alerts: []}
      - alertname: CleanslateLockLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pool: nfs, severity: warning}
            exp_annotations:
              summary: A node lost a lock in pool nfs. Check its network to the NFS server.
      - {alertname: CleanslateStaleVolume, eval_time: 6m, exp_alerts: []}
      - alertname: CleanslateStaleVolume
        eval_time: 20m
        exp_alerts:
          - exp_labels: {pool: nfs, severity: critical}
            exp_annotations:
              summary: A pod still holds a volume of pool nfs whose lock is lost. Delete the pod that has a LockLost event.
  - name: a short outage is quiet and a long one is not
    interval: 1m
    input_series:
      - {series: 'cleanslate_pool_up{pool="nfs"}', values: 1 0 0 1 1 0x20}
    alert_rule_test:
      - {alertname: CleanslatePoolDown, eval_time: 2m, exp_alerts: []}
      - alertname: CleanslatePoolDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {pool: nfs, severity: critical}
            exp_annotations:
              summary: Pool nfs does not answer, or is not the pinned one. Run `kubectl cleanslate doctor`.
  - name: a pool fills up
    interval: 1m
    input_series:
      - {series: 'cleanslate_pool_size_bytes{pool="nfs"}', values: 100x60}
      - {series: 'cleanslate_pool_free_bytes{pool="nfs"}', values: 20x20 5x40}
    alert_rule_test:
      - {alertname: CleanslatePoolNearlyFull, eval_time: 20m, exp_alerts: []}
      - alertname: CleanslatePoolNearlyFull
        eval_time: 40m
        exp_alerts:
          - exp_labels: {pool: nfs, severity: warning}
            exp_annotations:
              summary: Pool nfs has less than a tenth of its space free.
  - name: a PV that stays blocked fires, and one that was refused once does not
    interval: 1m
    input_series:
      - {series: 'cleanslate_recycles_blocked{pool="nfs"}', values: 1x12 0x10 1x20 0x10}
    alert_rule_test:
      - {alertname: CleanslateRecycleBlocked, eval_time: 12m, exp_alerts: []}
      - {alertname: CleanslateRecycleBlocked, eval_time: 30m, exp_alerts: []}
      - alertname: CleanslateRecycleBlocked
        eval_time: 42m
        exp_alerts:
          - exp_labels: {pool: nfs, severity: warning}
            exp_annotations:
              summary: A released PV of pool nfs still holds its tenant's data, and the recycler may not scrub it. Its RecycleRefused, ScrubFailed or DeleteWaits event says why.
      - {alertname: CleanslateRecycleBlocked, eval_time: 50m, exp_alerts: []}
  - name: copies that fail for long fire, and a brief outage does not
    interval: 1m
    input_series:
      - {series: 'cleanslate_certificate_copies_failing{pool="nfs"}', values: 1x10 0x10 1x40}
    alert_rule_test:
      - {alertname: CleanslateCertificatesNotCopied, eval_time: 40m, exp_alerts: []}
      - alertname: CleanslateCertificatesNotCopied
        eval_time: 55m
        exp_alerts:
          - exp_labels: {pool: nfs, severity: warning}
            exp_annotations:
              summary: Certificates of pool nfs are not being copied to the cluster, and would be lost with the pool. The driver's log says why.
  - name: an erasure that stays overdue fires once, whichever controllers count it
    interval: 1m
    input_series:
      - {series: 'cleanslate_erasures_overdue{instance="a"}', values: 0x9 2x30 0x10}
      - {series: 'cleanslate_erasures_overdue{instance="b"}', values: 0x9 2x5 stale}
    alert_rule_test:
      - {alertname: CleanslateErasureOverdue, eval_time: 20m, exp_alerts: []}
      - alertname: CleanslateErasureOverdue
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 2 deleted volumes or snapshots are past the erasure deadline. `kubectl cleanslate volumes` says why.
      - {alertname: CleanslateErasureOverdue, eval_time: 45m, exp_alerts: []}
  - name: with a deadline, a healthy and busy cluster makes no alert
    interval: 1m
    input_series:
      - {series: 'cleanslate_erasure_deadline_seconds{instance="a"}', values: 604800x180}
      # After a hold is lifted, a scrub can be overdue for a few minutes.
      - {series: 'cleanslate_erasures_overdue{instance="a"}', values: 0x60 1x10 0x110}
      - {series: 'cleanslate_deletes_waiting{instance="a",pool="nfs"}', values: 18x180}
      - {series: 'cleanslate_oldest_scrub_age_seconds{instance="a",pool="nfs"}', values: 0+60x180}
      - {series: 'cleanslate_scrub_bytes_total{instance="a",pool="nfs"}', values: 0+3000000000x180}
      - {series: 'cleanslate_certificates_total{instance="a",pool="nfs",outcome="scrubbed"}', values: 0+1x180}
      - {series: 'cleanslate_certificates_total{instance="a",pool="nfs",outcome="missing"}', values: 0x180}
      - {series: 'cleanslate_scrubs_failing{instance="a",pool="nfs"}', values: 0x30 1x5 0x145}
      - {series: 'cleanslate_read_back_failures_total{instance="a",pool="nfs"}', values: 0x180}
      - {series: 'cleanslate_recycles_blocked{instance="a",pool="nfs"}', values: 0x90 1x12 0x78}
      - {series: 'cleanslate_lost_locks_total{instance="a",pool="nfs"}', values: 0x180}
      - {series: 'cleanslate_stale_volumes{instance="a",pool="nfs"}', values: 0x180}
      - {series: 'cleanslate_certificate_copies_failing{instance="a",pool="nfs"}', values: 0x100 1x2 0x78}
      - {series: 'cleanslate_pool_up{instance="a",pool="nfs"}', values: 1x180}
      - {series: 'cleanslate_pool_size_bytes{instance="a",pool="nfs"}', values: 1000x180}
      - {series: 'cleanslate_pool_free_bytes{instance="a",pool="nfs"}', values: 200x180}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[3h])', eval_time: 3h, exp_samples: []}
