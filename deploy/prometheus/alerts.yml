# docs/runbook.md has an entry for each alert, under its name.
# A `namespace` label on the targets, if there is one, keeps installations apart.
groups:
  # These are the problems of `streamrec status`. Every process exports them, so any one that is scraped will do.
  - name: streamrec-problems
    rules:
      - alert: StreamrecOutage
        expr: max by (namespace) (streamrec_problem{name="Outage"}) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Postgres, Kafka or the registry is unreachable, or a service keeps failing.
          remedy: "`streamrec check` tests the connections. Services resume by themselves once the cause is gone"

      - alert: StreamrecTopicMissing
        expr: max by (namespace) (streamrec_problem{name="TopicMissing"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A topic that streamrec needs does not exist.
          remedy: run `streamrec migrate` to create one of streamrec's own; a source's topic is yours to create

      - alert: StreamrecNoWorker
        expr: max by (namespace) (streamrec_problem{name="NoWorker"}) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, so no list changes.
          remedy: start `streamrec worker`, or `streamrec run`

      - alert: StreamrecInputHalted
        expr: max by (namespace) (streamrec_problem{name="InputHalted"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An input partition has stopped at a gap, and waits for `streamrec accept-gap`.
          remedy: afterwards, import the missing events if they exist elsewhere

      - alert: StreamrecFallingBehind
        expr: max by (namespace) (streamrec_problem{name="FallingBehind"}) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Workers have a backlog that is not shrinking.
          remedy: add workers, up to the number of partitions; if they are idle, look at Postgres and Kafka

      - alert: StreamrecModelDamaged
        expr: max by (namespace) (streamrec_problem{name="ModelDamaged"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The active model cannot be loaded.
          remedy: run `streamrec rollback` or `streamrec retrain`

      - alert: StreamrecDeadLetters
        expr: max by (namespace) (streamrec_problem{name="DeadLetters"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of a topic's records cannot be read.
          remedy: fix the producer or its source, and resend what `streamrec tail --dead-letters --from-start` shows

      - alert: StreamrecNothingUsable
        expr: max by (namespace) (streamrec_problem{name="NothingUsable"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: All of a topic's latest records were dropped.
          remedy: give their types a weight in events.weights and run `streamrec rebuild`, or correct their source

      - alert: StreamrecFieldNotRead
        expr: max by (namespace) (streamrec_problem{name="FieldNotRead"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A field that looks like `type` or `available` is not read; `streamrec status` names it.
          remedy: after changing a source, restart the workers

      - alert: StreamrecRuleIdle
        expr: max by (namespace) (streamrec_problem{name="RuleIdle"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A rule of a slot names an attribute or item that does not exist.
          remedy: correct it or load the items; until then, lists may hold items that it should keep out

      - alert: StreamrecNoScheduler
        expr: max by (namespace) (streamrec_problem{name="NoScheduler"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No scheduler holds the lease, so there are no retrains, trend or repairs.
          remedy: start `streamrec scheduler`, or `streamrec run`

      - alert: StreamrecListsLate
        expr: max by (namespace) (streamrec_problem{name="ListsLate"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Records wait over 15 s to be read.
          remedy: this ends when workers catch up; more workers would be quicker

      - alert: StreamrecRetrainFailed
        expr: max by (namespace) (streamrec_problem{name="RetrainFailed"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The last retrain failed.
          remedy: the active model is unchanged; `streamrec retrain --wait` tries again now

      - alert: StreamrecRetrainRefused
        expr: max by (namespace) (streamrec_problem{name="RetrainRefused"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The last retrain was refused.
          remedy: the active model is unchanged; `streamrec models` shows the scores

      - alert: StreamrecModelOld
        expr: max by (namespace) (streamrec_problem{name="ModelOld"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The active model is over three days old, and has outlived two scheduled retrains.
          remedy: run `streamrec unpin` if it is pinned, and then `streamrec retrain --wait`

      - alert: StreamrecTrendStale
        expr: max by (namespace) (streamrec_problem{name="TrendStale"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The trend is not being brought up to date.
          remedy: a scheduler that is recounting a large log needs time; otherwise restart it

      - alert: StreamrecWorkerOnOldModel
        expr: max by (namespace) (streamrec_problem{name="WorkerOnOldModel"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker has not loaded the active model.
          remedy: restart it; a swap needs the memory for two models

      - alert: StreamrecSettingsDiffer
        expr: max by (namespace) (streamrec_problem{name="SettingsDiffer"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Workers were started with different ranking settings.
          remedy: all rank with the settings of the last worker to start; restart the others with the same

      - alert: StreamrecRebuildNeeded
        expr: max by (namespace) (streamrec_problem{name="RebuildNeeded"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The event settings are not yet in force for every user.
          remedy: run `streamrec rebuild`, unless one is running

  # Only Prometheus sees these, as they are about single processes.
  - name: streamrec-processes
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

      - alert: StreamrecLockContention
        expr: max by (namespace) (rate(streamrec_lock_wait_seconds_sum[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations: {summary: A worker spends over half its time locking users.}

      - alert: StreamrecRepairsContinue
        expr: sum by (namespace) (rate(streamrec_repairs_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: The scheduler keeps finding wrong records on the output topic.}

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

      - alert: StreamrecSplitMismatch
        expr: max by (namespace, experiment) (streamrec_experiment_verdict{state="mismatch"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: An experiment's users are not split as its shares say.}
