"""Every kind of problem, and what to do about it. `status`, the dashboard, the metrics and the alerts all use these."""

from dataclasses import dataclass

# The gravest first. Each has an alert and an entry in the runbook, named "Streamrec" and then its name.
REMEDIES = {
    "Outage": "`streamrec check` tests the connections. Services resume by themselves once the cause is gone",
    "TopicMissing": "run `streamrec migrate` to create one of streamrec's own; a source's topic is yours to create",
    "NoWorker": "start `streamrec worker`, or `streamrec run`",
    "InputHalted": "afterwards, import the missing events if they exist elsewhere",
    "FallingBehind": "add workers, up to the number of partitions; if they are idle, look at Postgres and Kafka",
    "ModelDamaged": "run `streamrec rollback` or `streamrec retrain`",
    "DeadLetters": "fix the producer or its source, and resend what `streamrec tail --dead-letters --from-start` shows",
    "NothingUsable": "give their types a weight in events.weights and run `streamrec rebuild`, or correct their source",
    "FieldNotRead": "after changing a source, restart the workers",
    "RuleIdle": "correct it or load the items; until then, lists may hold items that it should keep out",
    "NoScheduler": "start `streamrec scheduler`, or `streamrec run`",
    "ListsLate": "this ends when workers catch up; more workers would be quicker",
    "RetrainFailed": "the active model is unchanged; `streamrec retrain --wait` tries again now",
    "RetrainRefused": "the active model is unchanged; `streamrec models` shows the scores",
    "ModelOld": "run `streamrec unpin` if it is pinned, and then `streamrec retrain --wait`",
    "TrendStale": "a scheduler that is recounting a large log needs time; otherwise restart it",
    "WorkerOnOldModel": "restart it; a swap needs the memory for two models",
    "SettingsDiffer": "all rank with the settings of the last worker to start; restart the others with the same",
    "RebuildNeeded": "run `streamrec rebuild`, unless one is running",
}


@dataclass(frozen=True)
class Problem:
    name: str  # a key of REMEDIES
    message: str
    remedy: str

    @classmethod
    def of(cls, name: str, message: str) -> Problem:
        return cls(name, message, REMEDIES[name])

    def __str__(self) -> str:
        return f"{self.message}; {self.remedy}"
