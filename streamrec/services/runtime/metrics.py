"""Prometheus metrics. Each process exports those of the services that it runs."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)

EVENTS = Counter("streamrec_events", "Records read, by what became of them.", ["outcome"])
LISTS = Counter("streamrec_lists", "Lists published, by what caused them.", ["cause"])
BATCH_SECONDS = Histogram("streamrec_batch_seconds", "Time to apply one batch.", buckets=_SECONDS)
LOCK_WAIT_SECONDS = Histogram("streamrec_lock_wait_seconds", "Time to lock one batch's users.", buckets=_SECONDS)
DELAY_SECONDS = Histogram(
    "streamrec_delay_seconds", "From a batch's oldest record reaching Kafka to its lists doing so.", buckets=_SECONDS
)
LAG = Gauge("streamrec_lag_records", "Records that this worker has yet to read.")
HALTED = Gauge("streamrec_halted_partitions", "Input partitions stopped at a gap.")
OUTAGES = Counter("streamrec_outages", "Attempts that failed and will be repeated.", ["service"])
MODEL_VERSION = Gauge("streamrec_model_version", "The model that this process serves; 0 for none.")
DAMAGED_MODELS = Counter("streamrec_damaged_models", "Attempts to load a model that is damaged.")

# Every process exports these three for the whole system.
PROBLEMS = Gauge("streamrec_problem", "1 while `status` reports a problem of this name.", ["name"])
INPUT_LAG = Gauge("streamrec_input_lag_records", "Records on the input topics that no worker has read; NaN if unknown.")
LIVE_WORKERS = Gauge("streamrec_live_workers", "Workers that have reported to Postgres lately; NaN if unknown.")

# And these four, from the report for all time.
_GROUP = ["slot", "experiment", "variant", "figure"]
REPORT_FIGURE = Gauge("streamrec_report_figure", "Users, events, hits, impressions, clicks and revenue.", _GROUP)
REPORT_ESTIMATE = Gauge("streamrec_report_estimate", "Rates and means, with 95% intervals.", [*_GROUP, "bound"])
VERDICT = Gauge("streamrec_experiment_verdict", "1 for each running experiment.", ["experiment", "state", "winner"])
LIFT = Gauge("streamrec_experiment_lift", "Of the leader over its rival.", ["experiment", "leader", "rival", "bound"])

LEADER = Gauge("streamrec_scheduler_leader", "1 on the scheduler that holds the lease.")
RETRAINS = Counter("streamrec_retrains", "Retrains, by how they ended.", ["outcome"])
MODEL_AGE = Gauge("streamrec_model_age_seconds", "Age of the active model, on the leading scheduler.")
TREND_AGE = Gauge("streamrec_trend_age_seconds", "Time since the leading scheduler brought the trend up to date.")
REPAIRS = Counter("streamrec_repairs", "Records republished because a user's last one was not the stored one.")

# A series that starts at its first event would hide that event from `increase`.
for _outcome in ("live", "refused", "held", "failed"):
    RETRAINS.labels(_outcome)
for _outcome in ("logged", "dead letters"):
    EVENTS.labels(_outcome)
for _service in ("worker", "scheduler"):
    OUTAGES.labels(_service)
