# docs/runbook.md has an entry for each alert, under its name.
# Every process exports every service's gauges, at 0 where that service does not run, hence max and sum.
# A `namespace` label on the targets, if there is one, keeps installations apart.
groups:
  - name: streamrec-services
    rules:
      - alert: StreamrecSilent
        expr: absent(streamrec_model_version)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No streamrec process is being scraped.}

      - alert: StreamrecProcessDown
        expr: up == 0 and on (job, instance) last_over_time(streamrec_model_version[1d])
        for: 5m
        labels: {severity: warning}
        annotations: {summary: A streamrec process does not answer Prometheus.}

      - alert: StreamrecNoWorker
        expr: max by (namespace) (streamrec_live_workers) == 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "No worker is running, so no list changes."}

      - alert: StreamrecNoScheduler
        expr: max by (namespace) (streamrec_scheduler_leader) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "No scheduler holds the lease: no retrains, trend or repairs."}

      - alert: StreamrecOutage
        expr: sum by (namespace, service) (rate(streamrec_outages_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A service keeps failing to reach Postgres, Kafka or the registry."}

  - name: streamrec-events
    rules:
      - alert: StreamrecInputHalted
        expr: max by (namespace) (streamrec_halted_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "An input partition has stopped at a gap, and waits for a decision."}

      - alert: StreamrecFallingBehind
        expr: |
          sum by (namespace) (streamrec_lag_records) > 10000
          unless sum by (namespace) (streamrec_lag_records) < sum by (namespace) (streamrec_lag_records offset 10m)
        for: 10m
        labels: {severity: critical}
        annotations: {summary: Workers have a backlog that is not shrinking.}

      - alert: StreamrecListsLate
        expr: histogram_quantile(0.95, sum by (namespace, le) (rate(streamrec_delay_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 5% of batches publish their lists more than 5 s after their events.}

      - alert: StreamrecLockContention
        expr: max by (namespace) (rate(streamrec_lock_wait_seconds_sum[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations: {summary: A worker spends over half its time locking users.}

      - alert: StreamrecDeadLetters
        expr: |
          sum by (namespace) (rate(streamrec_events_total{outcome="dead letters"}[5m]))
            / sum by (namespace) (rate(streamrec_events_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 1% of records cannot be read.}

      - alert: StreamrecRepairsContinue
        expr: sum by (namespace) (rate(streamrec_repairs_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: The scheduler keeps finding wrong records on the output topic.}

  - name: streamrec-models
    rules:
      - alert: StreamrecModelDamaged
        expr: sum by (namespace) (rate(streamrec_damaged_models_total[5m])) > 0
        labels: {severity: critical}
        annotations: {summary: The active model cannot be loaded.}

      - alert: StreamrecRetrainFailed
        expr: sum by (namespace) (increase(streamrec_retrains_total{outcome="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: A retrain failed in the last hour. The active model is unchanged.}

      - alert: StreamrecRetrainRefused
        expr: sum by (namespace) (increase(streamrec_retrains_total{outcome="refused"}[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: A retrain was refused in the last hour. The active model is unchanged.}

      # A scheduler that has lost the lease keeps its last figures, so these two read only the leader's.
      - alert: StreamrecModelOld
        expr: max by (namespace) (streamrec_model_age_seconds * streamrec_scheduler_leader) > 3 * 86400
        for: 15m
        labels: {severity: warning}
        annotations: {summary: The active model is over three days old.}

      - alert: StreamrecTrendStale
        expr: max by (namespace) (streamrec_trend_age_seconds * streamrec_scheduler_leader) > 600
        for: 5m
        labels: {severity: warning}
        annotations: {summary: The trend has not been brought up to date for ten minutes.}

  - name: streamrec-http
    rules:
      - alert: StreamrecHttpErrors
        expr: |
          sum by (namespace) (rate(streamrec_http_requests_total{status=~"5..", route!~"/healthz|/readyz"}[5m]))
            / sum by (namespace) (rate(streamrec_http_requests_total{route!~"/healthz|/readyz|/metrics"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Over 5% of HTTP requests fail.}

      - alert: StreamrecHttpSlow
        expr: |
          histogram_quantile(0.95, sum by (namespace, le) (
            rate(streamrec_http_request_seconds_bucket{route="/users/{id}/recommendations"}[5m])
          )) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 5% of recommendations take more than 100 ms.}
