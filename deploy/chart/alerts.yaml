groups:
  - name: cleanslate
    rules:
      - alert: CleanslateReadBackFailed
        expr: increase(cleanslate_read_back_failures_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} did not return what a scrub wrote. Check its storage; the volume stays unreleased.
      - alert: CleanslateScrubFailing
        expr: cleanslate_scrubs_failing > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A scrub in pool {{ $labels.pool }} keeps failing. `kubectl cleanslate explain` on its PV says why.
      - alert: CleanslateScrubStalled
        expr: cleanslate_oldest_scrub_age_seconds > 1800 and increase(cleanslate_scrub_bytes_total[30m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No scrub in pool {{ $labels.pool }} has advanced for half an hour. The pool may be full or hung.
      - alert: CleanslateRecycleBlocked
        expr: cleanslate_recycles_blocked > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A released PV of pool {{ $labels.pool }} still holds its tenant's data, and the recycler may not scrub it. Its RecycleRefused, ScrubFailed or DeleteWaits event says why.
      - alert: CleanslateErasureOverdue
        # Each controller counts the whole cluster.
        expr: max without (instance, pod, container, endpoint) (cleanslate_erasures_overdue) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} deleted volumes or snapshots are past the erasure deadline. `kubectl cleanslate volumes` says why.'
      - alert: CleanslateDeleteWaiting
        # With a deadline, only what is late makes an alert.
        expr: cleanslate_deletes_waiting > 0 unless ignoring (pool) cleanslate_erasure_deadline_seconds
        labels: {severity: info}
        annotations:
          summary: A deleted volume in pool {{ $labels.pool }} waits on a hold or a grace period. It can still be restored.
      - alert: CleanslateReleasedWithoutScrub
        expr: increase(cleanslate_certificates_total{outcome="missing"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A volume in pool {{ $labels.pool }} was released as {{ $labels.outcome }}. Its data may remain.
      - alert: CleanslateLockLost
        expr: increase(cleanslate_lost_locks_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A node lost a lock in pool {{ $labels.pool }}. Check its network to the NFS server.
      - alert: CleanslateStaleVolume
        expr: cleanslate_stale_volumes > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A pod still holds a volume of pool {{ $labels.pool }} whose lock is lost. Delete the pod that has a LockLost event.
      - alert: CleanslatePoolDown
        expr: cleanslate_pool_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} does not answer, or is not the pinned one. Run `kubectl cleanslate doctor`.
      - alert: CleanslatePoolNearlyFull
        expr: cleanslate_pool_free_bytes / cleanslate_pool_size_bytes < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has less than a tenth of its space free.
      - alert: CleanslateCertificatesNotCopied
        expr: cleanslate_certificate_copies_failing > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Certificates of pool {{ $labels.pool }} are not being copied to the cluster, and would be lost with the pool. The driver's log says why.
