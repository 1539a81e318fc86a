"""Running one retrain in a process of its own, and swapping its model in."""

import multiprocessing
import threading
import time
from contextlib import suppress

from streamrec.errors import OutageError
from streamrec.services.runtime import metrics
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.logs import logger
from streamrec.services.scheduler import trainer
from streamrec.services.scheduler.memory_guard import guard_memory
from streamrec.services.scheduler.retention import Retention
from streamrec.services.scheduler.trainer import NotTrained, Trained
from streamrec.services.scheduler.trend_keeper import TrendKeeper
from streamrec.store import models, retrains, state
from streamrec.store.database import retrying
from streamrec.store.retrains import Retrain, Status
from streamrec.store.state import State

_REPORT_SECONDS = 0.5


class Retrainer:
    def __init__(self, deployment: Deployment, keeper: TrendKeeper, name: str, stop: threading.Event) -> None:
        self._deployment, self._database = deployment, deployment.database
        self._keeper, self._name, self._stop = keeper, name, stop
        self._retention = Retention(deployment, stop.is_set)

    def run_next(self) -> None:
        """Run the oldest queued retrain to its end, if there is one."""
        with self._database.transaction() as tx:
            job, before = retrains.claim(tx, self._name), state.read(tx)
        if job is None:
            return
        logger.info("retrain_started", retrain=job.id, cause=job.cause)
        match self._expire(job) or self._train(job):
            case Trained() as trained:
                self._release(job, trained, before)
            case NotTrained(refused, cause):
                self._end(job, "refused" if refused else "failed", cause)
            case None:
                self._report(job, "its scheduler stopped; the next will start it again", 0, "queued")
        self._keeper.forget_removed()  # where no swap has done so

    def _expire(self, job: Retrain) -> NotTrained | None:
        """No model learns from expired events."""
        if self._deployment.settings.events.retention_days:
            try:
                self._report(job, "deleting expired events", 0)
                self._retention.expire()
            except OutageError as error:
                return NotTrained(False, f"expired events could not be deleted: {error}")
        return None

    def _train(self, job: Retrain) -> Trained | NotTrained | None:
        """None if the scheduler is stopping, or the job has passed to another."""
        context = multiprocessing.get_context("spawn")
        from_trainer, to_scheduler = context.Pipe(duplex=False)
        process = context.Process(target=trainer.main, args=(self._deployment.settings, to_scheduler))
        process.start()
        guard_memory(process)
        to_scheduler.close()
        stage, reported_at = ("starting", 0.0), 0.0
        try:
            while not self._stop.is_set():
                if from_trainer.poll(_REPORT_SECONDS) and not isinstance(stage := from_trainer.recv(), tuple):
                    return stage
                if time.monotonic() > reported_at + _REPORT_SECONDS:
                    reported_at = time.monotonic()
                    with suppress(OutageError):  # training needs no database
                        if not self._report(job, *stage):
                            return None
            return None
        except EOFError:
            process.join(5)
            return NotTrained(
                False, f"the trainer died with exit code {process.exitcode}; -9 often means out of memory"
            )
        finally:
            process.kill()
            process.join()
            from_trainer.close()

    def _release(self, job: Retrain, trained: Trained, before: State) -> None:
        if trained.refusal and not job.force:
            reason = f"model {trained.version} did not pass its check: {trained.refusal}"
            return self._end(job, "refused", f"{reason}; `streamrec retrain --force` overrides", trained.version)
        self._report(job, "counting trends", 0)
        with self._keeper.lock:
            self._keeper.recount(trained.half_lives)
            self._swap(job, trained, before, self._keeper.snapshot())

    @retrying
    def _swap(self, job: Retrain, trained: Trained, before: State, snapshot: bytes) -> None:
        """Compare and set: an operator's pin or rollback since this retrain began wins."""
        with self._database.transaction() as tx:
            now = state.read(tx, lock=True)
            status: Status = "held"
            if now.pinned:
                message = (
                    f"model {trained.version} is held back: model {now.active_version} is pinned; see `streamrec unpin`"
                )
            elif now.active_version != before.active_version:
                message = f"model {trained.version} is held back: model {now.active_version} was activated meanwhile"
            else:
                status, message = "live", f"model {trained.version} is live"
            if not retrains.update(tx, job, status, message, version=trained.version):
                return
            models.conclude(tx, trained.version, status, trained.refusal if status == "live" else message)
            if status == "live":
                state.activate(tx, trained.version, pinned=False)
                self._keeper.publish(tx, snapshot)
            models.prune(tx, self._deployment.settings.scheduler.keep_models)
        if status == "live":
            self._keeper.published()
        _announce(job, status, message)

    def _report(self, job: Retrain, stage: str, fraction: float, status: Status = "running") -> bool:
        with self._database.transaction() as tx:
            return retrains.update(tx, job, status, stage, fraction)

    def _end(self, job: Retrain, status: Status, message: str, version: int | None = None) -> None:
        with self._database.transaction() as tx:
            if retrains.update(tx, job, status, message, version=version) and version:
                models.conclude(tx, version, status, message)
        _announce(job, status, message)


def _announce(job: Retrain, status: Status, message: str) -> None:
    metrics.RETRAINS.labels(status).inc()
    log = logger.error if status == "failed" else logger.info
    log("retrain_ended", retrain=job.id, status=status, result=message)
