"""The process that a retrain runs in: read the log, build a candidate, store it. Its memory ends with it."""

import math
import multiprocessing
import os
import signal
import threading
import time
import traceback
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection

import numpy as np

from streamrec.errors import StreamrecError
from streamrec.history.histories import Events
from streamrec.progress import Progress
from streamrec.ranking.model import Model
from streamrec.services.runtime.catalog_loader import load_catalog
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.snapshot import load_model
from streamrec.services.scheduler.cluster_fit import fit_on_cluster
from streamrec.settings import Settings
from streamrec.signals.als import ials
from streamrec.signals.snapshot import HalfLives
from streamrec.store import activity, log, models, state
from streamrec.store.database import Transaction
from streamrec.training.release import TooLittleData, build_candidate

_SAMPLE_EVENTS = 10_000_000


@dataclass(frozen=True)
class Trained:
    version: int
    half_lives: HalfLives
    refusal: str | None


@dataclass(frozen=True)
class NotTrained:
    refused: bool
    cause: str


def main(settings: Settings, parent: Connection) -> None:
    """Send `(stage, fraction)` pairs to the parent, and then the result."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the scheduler decides when this ends
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.nice(10)  # workers on this machine come first
    try:
        with Deployment(settings) as deployment:
            parent.send(train(deployment, lambda stage, fraction: parent.send((stage, fraction))))
    except StreamrecError as error:
        parent.send(NotTrained(isinstance(error, TooLittleData), str(error)))
    except Exception as error:
        traceback.print_exc()
        parent.send(NotTrained(False, f"{type(error).__name__}: {error}"))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def train(deployment: Deployment, progress: Progress) -> Trained:
    """Read the log, build a model and store it, without activating it. Raises TooLittleData."""
    settings, started = deployment.settings, time.monotonic()
    with deployment.database.long_transaction(snapshot=True) as tx:
        now, logged = state.read(tx), activity.logged_events(tx)
        if logged < settings.scheduler.min_events:
            raise TooLittleData(
                f"too little data: the log holds {logged} of the {settings.scheduler.min_events} events needed"
            )
        previous = _previous_model(tx, now.active_version)
        # A cluster fits the whole log. Tuning stays here, on as many whole users as one machine holds with ease.
        every = math.ceil(logged / _SAMPLE_EVENTS) if settings.model.cluster_address else 1
        events, users = _read_log(tx, now, logged, every, progress)
        catalog = load_catalog(tx, now, (), None)
    read_seconds = time.monotonic() - started
    fit = partial(fit_on_cluster, deployment) if settings.model.cluster_address else ials.train
    candidate = build_candidate(events, users, previous, settings, catalog, progress, fit)
    progress("storing the model", 0)
    data = candidate.model.to_bytes()
    Model.from_bytes(data)  # a model that a worker would refuse fails the retrain instead
    report = candidate.report | {"read_seconds": read_seconds, "total_seconds": time.monotonic() - started}
    with deployment.database.long_transaction() as tx:
        version = models.add(tx, data, logged, report)
    return Trained(version, candidate.model.half_lives, candidate.refusal)


def _previous_model(tx: Transaction, version: int | None) -> Model | None:
    try:
        return load_model(tx, version) if version else None
    except models.DamagedModelError:
        return None  # a retrain is the way out of that


def _read_log(tx: Transaction, now: state.State, logged: int, every: int, progress: Progress) -> tuple[Events, int]:
    # Filled in place: joining the parts would hold the log twice. Pages that stay unfilled cost nothing.
    events = Events.empty(logged)
    filled = 0
    for part in log.scan(tx, now, every):
        for column, values in zip(events, part, strict=True):
            np.asarray(column)[filled : filled + len(part.user)] = values
        filled += len(part.user)
        progress("reading the log", min(1, filled * every / logged))
    return events.take(slice(filled)).renumbered()
