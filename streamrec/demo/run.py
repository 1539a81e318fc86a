"""The demo from start to end: import, train, stream, retrain meanwhile, and wait until every list is current."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing

import msgspec

from streamrec.broker.publisher import Publisher
from streamrec.demo.display_state import Play, Scene, Step, counted
from streamrec.demo.installation import Rig, temporary_rig
from streamrec.demo.list_reader import Audience
from streamrec.demo.scenario import Programme
from streamrec.errors import OutageError, StreamrecError
from streamrec.events.topics.messages import Event, Item
from streamrec.services.admin import versions
from streamrec.services.admin.importer import import_file
from streamrec.services.admin.tally import Tally
from streamrec.settings import Settings
from streamrec.settings.sources import Source
from streamrec.store import retrains

_RETRAIN_AT = 0.3  # of the stream
_TICK_SECONDS, _CHECK_SECONDS, _PATIENCE_SECONDS = 0.02, 0.25, 900
_PLAYS_RECALLED = 5
_COMPILING = "The first run also compiles numerical kernels, which can take minutes; later runs reuse them."


def perform(programme: Programme, wishes: Settings, seconds: float, scene: Scene) -> None:
    scene.label, scene.file, scene.user = programme.label, programme.file, programme.user
    scene.say(programme.label)
    with temporary_rig(wishes, scene.progress) as rig:
        try:
            imported = _import(rig, programme, scene)
            with closing(Audience(rig.deployment, scene, imported)) as audience:
                show = _Show(rig, audience, scene)
                show.train_first_model()
                show.stream(programme, seconds)
        except OutageError:
            rig.require_running()  # names the cause, where this error is only its effect
            raise


def _import(rig: Rig, programme: Programme, scene: Scene) -> Counter[str]:
    """Returns each user's number of events."""
    history = programme.history
    step = scene.begin(f"Importing {counted(len(history), 'older event')} into Postgres", _COMPILING)
    rig.deployment.migrate()
    paths = [rig.folder / "history.parquet"]
    history.write_parquet(paths[0])
    if programme.items:
        paths.append(rig.folder / "items.jsonl")
        paths[1].write_bytes(msgspec.json.Encoder().encode_lines(map(msgspec.structs.asdict, programme.items)))
    for path in paths:
        import_file(rig.deployment, path, Source(), Tally(None), lambda _, done: setattr(step, "fraction", done))

    scene.imported = len(history)
    scene.titles = {str(item.item_id): item.title for item in programme.items if item.title}
    latest = history.filter(user_id=programme.user).tail(_PLAYS_RECALLED).select("type", "item_id", "played_ms")
    scene.plays = [Play("skip" if played == 0 else kind, item, imported=True) for kind, item, played in latest.rows()]
    return Counter(history["user_id"])


class _Show:
    def __init__(self, rig: Rig, audience: Audience, scene: Scene) -> None:
        self._rig, self._deployment, self._audience, self._scene = rig, rig.deployment, audience, scene
        self._publisher = Publisher(rig.deployment.settings)
        self._job: int | None = None
        self._checked_at = 0.0

    def train_first_model(self) -> None:
        scene, topics = self._scene, self._deployment.settings.topics
        self._request_retrain(scene.begin("The scheduler trains the first model", _COMPILING))
        self._rig.start("scheduler")
        self._rig.start("worker")
        self._publisher.warm_up(topics.events, topics.items)
        self._wait("the first model", lambda: self._job is None)
        step = scene.begin(f"The worker publishes lists for {counted(scene.users, 'user')}", _COMPILING)

        def published() -> bool:
            step.fraction = scene.users_on_newest / scene.users
            return self._audience.up_to_date

        self._wait("the first lists", published)

    def stream(self, programme: Programme, seconds: float) -> None:
        scene, started = self._scene, time.monotonic()
        scene.streaming = True
        scene.say(f'Streaming through Kafka. The top of the list for "{scene.user}", from the output topic, after:')
        if scene.listings:
            self._audience.announce("the import")
        cue, retrain_due = next(programme.cues, None), True
        while cue or scene.fraction < 1:
            scene.fraction = min(1, (time.monotonic() - started) / seconds)
            due = []
            while cue and cue.at <= scene.fraction:
                due.append(cue.message)
                cue = next(programme.cues, None)
            self._send(due)
            if retrain_due and scene.fraction >= _RETRAIN_AT:
                retrain_due = False
                scene.say("Retraining in the background, while events go on.")
                self._request_retrain(Step("Retraining"))
            tick_ends = time.monotonic() + _TICK_SECONDS
            while (left := tick_ends - time.monotonic()) > 0:
                self._attend(left)
        self._wait("the retrain", lambda: self._job is None)
        self._wait("the last lists", lambda: self._audience.up_to_date)

    def _send(self, messages: list[Event | Item]) -> None:
        topics = self._deployment.settings.topics
        if items := [message for message in messages if isinstance(message, Item)]:
            self._scene.titles |= {str(item.item_id): item.title for item in items if item.title}
            records = ((str(item.item_id).encode(), msgspec.json.encode(item), None) for item in items)
            self._publisher.deliver(topics.items, records)
        if events := [message for message in messages if isinstance(message, Event)]:
            for event in events:
                self._audience.expect(event)
            records = ((str(event.user_id).encode(), msgspec.json.encode(event), None) for event in events)
            self._publisher.deliver(topics.events, records)
            self._scene.sent += len(events)

    def _wait(self, what: str, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        self._attend(0)
        while not done():
            if time.monotonic() > deadline:
                raise StreamrecError(f"gave up waiting for {what} after {_PATIENCE_SECONDS // 60} minutes")
            self._attend(_TICK_SECONDS)

    def _attend(self, wait: float) -> None:
        if time.monotonic() > self._checked_at + _CHECK_SECONDS:
            self._checked_at = time.monotonic()
            self._rig.require_running()
            self._follow_retrain()
            self._follow_models()  # second, so that a retrain which has just ended has its model here
        self._audience.read(wait)

    def _request_retrain(self, step: Step) -> None:
        # Forced, so that there is a swap to see on any log. An objection is reported instead.
        self._job, self._scene.retrain = versions.request_retrain(self._deployment, force=True).id, step

    def _follow_retrain(self) -> None:
        scene = self._scene
        if self._job is None or scene.retrain is None:
            return
        with self._deployment.database.transaction() as tx:
            job = retrains.get(tx, self._job)
        assert job is not None
        if job.finished_at is None:
            scene.retrain.detail, scene.retrain.fraction = job.message or "starting the scheduler", job.fraction
            return
        if job.status == "failed":
            raise StreamrecError(f"the demo's retrain failed: {job.message}")
        self._job = scene.retrain = None
        if job.status != "live":
            scene.remarks.append(f"Retrain {job.id} was {job.status}: {job.message}.")

    def _follow_models(self) -> None:
        """After a refusal, the scheduler may make a first model unasked."""
        scene = self._scene
        for model in versions.list_models(self._deployment)[::-1]:
            if model.outcome == "live" and model.version not in scene.versions:
                scene.versions.append(model.version)
                scene.say(f"Model {model.version} is live, trained on {counted(model.events, 'event')}.")
                if model.reason:
                    scene.remarks.append(f"The demo forced model {model.version} past its check: {model.reason}.")
