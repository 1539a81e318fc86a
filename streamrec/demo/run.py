"""The demo from start to end: import, train, stream, retrain meanwhile, and wait until every list is current."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing

import msgspec

from streamrec.broker.publisher import Outgoing, Publisher
from streamrec.demo import summary
from streamrec.demo.audience import EXPERIMENTS, IMPRESSION
from streamrec.demo.display_state import DisplayState, FollowedEvent, Step, counted
from streamrec.demo.installation import Installation, demo_tables
from streamrec.demo.list_reader import ListReader
from streamrec.demo.scenario import Scenario
from streamrec.errors import OutageError, StreamrecError
from streamrec.events.files.tally import Tally
from streamrec.events.topics.messages import Event, Item
from streamrec.services.admin import versions
from streamrec.services.admin.importer import import_file
from streamrec.services.queries.report import read_report
from streamrec.settings import Settings
from streamrec.settings.sources import Source
from streamrec.store import retrains

_RETRAIN_AT = 0.3  # of the stream
_TICK_SECONDS, _CHECK_SECONDS, _TIMEOUT_SECONDS = 0.02, 0.25, 900
_IMPORTED_EVENTS_SHOWN = 5
_COMPILING = "The first run also compiles numerical kernels, which can take minutes; later runs reuse them."


def run_demo(scenario: Scenario, user_settings: Settings, seconds: float, display: DisplayState) -> None:
    """Play `scenario` on a temporary installation, streaming for `seconds`, and keep `display` current."""
    display.label, display.file, display.user = scenario.label, scenario.file, scenario.user
    display.log(scenario.label)
    with ExitStack() as stack:
        tables = demo_tables(user_settings) | {"experiments": EXPERIMENTS if scenario.audience else {}}
        installation = Installation(tables, display.progress, stack)
        try:
            imported = _import(installation, scenario, display)
            list_reader = stack.enter_context(closing(ListReader(installation.deployment, display, imported)))
            run = _DemoRun(installation, list_reader, display)
            run.train_first_model()
            run.stream(scenario, seconds)
            if scenario.audience:
                run.await_verdict()
        except OutageError:
            installation.require_running()  # names the cause, where this error is only its effect
            raise


def _import(installation: Installation, scenario: Scenario, display: DisplayState) -> Counter[str]:
    """Import the scenario's history and items, and return each user's number of events."""
    history = scenario.history
    stage = display.begin(f"Importing {counted(len(history), 'older event')} into Postgres", _COMPILING).name
    installation.deployment.migrate()
    paths = [installation.folder / "history.parquet"]
    history.write_parquet(paths[0])
    if scenario.items:
        paths.append(installation.folder / "items.jsonl")
        paths[1].write_bytes(msgspec.json.Encoder().encode_lines(scenario.items))
    for path in paths:
        import_file(installation.deployment, path, Source(), Tally(None), lambda _, done: display.progress(stage, done))

    display.imported = len(history)
    display.titles = {str(item.item_id): item.title for item in scenario.items if item.title}
    latest = history.filter(user_id=scenario.user).tail(_IMPORTED_EVENTS_SHOWN).select("type", "item_id", "played_ms")
    display.events = [
        FollowedEvent("skip" if played == 0 else kind, item, imported=True) for kind, item, played in latest.rows()
    ]
    return Counter(history["user_id"])


class _DemoRun:
    def __init__(self, installation: Installation, list_reader: ListReader, display: DisplayState) -> None:
        self._installation, self._deployment = installation, installation.deployment
        self._list_reader, self._display = list_reader, display
        self._publisher = Publisher(installation.deployment.settings)
        self._job: int | None = None
        self._checked_at = 0.0

    def train_first_model(self) -> None:
        display, topics = self._display, self._deployment.settings.topics
        self._request_retrain(display.begin("The scheduler trains the first model", _COMPILING))
        self._installation.start("scheduler")
        self._installation.start("worker")
        self._publisher.warm_up(topics.events, topics.items)
        self._wait("the first model", lambda: self._job is None)
        step = display.begin(f"The worker publishes lists for {counted(display.users, 'user')}", _COMPILING)

        def published() -> bool:
            step.fraction = display.users_on_newest / display.users
            return self._list_reader.up_to_date

        self._wait("the first lists", published)

    def stream(self, scenario: Scenario, seconds: float) -> None:
        display, started = self._display, time.monotonic()
        display.streaming = True
        display.log(f'Streaming through Kafka. The top of the list for "{display.user}", from the output topic, after:')
        if display.lists:
            self._list_reader.log_list("the import")
        upcoming, retrain_due = next(scenario.stream, None), True
        while upcoming or display.fraction < 1:
            display.fraction = min(1, (time.monotonic() - started) / seconds)
            due = []
            while upcoming and upcoming.at <= display.fraction:
                due.append(upcoming.message)
                upcoming = next(scenario.stream, None)
            if scenario.audience:
                due += scenario.audience.visits(display.fraction, self._list_reader.latest)
            self._send(due)
            if retrain_due and display.fraction >= _RETRAIN_AT:
                retrain_due = False
                display.log("Retraining in the background, while events go on.")
                self._request_retrain(Step("Retraining"))
            tick_ends = time.monotonic() + _TICK_SECONDS
            while (left := tick_ends - time.monotonic()) > 0:
                self._poll(left)
        self._wait("the retrain", lambda: self._job is None)
        self._wait("the last lists", lambda: self._list_reader.up_to_date)

    def await_verdict(self) -> None:
        """Wait until the report has counted all that was sent."""
        display = self._display

        def counted_all() -> bool:
            report = read_report(self._deployment)
            rows = [row for row in report.rows if row.experiment]
            display.outcome = summary.outcome(rows, report.verdicts[0])
            return sum(row.events + row.impressions for row in rows) >= display.sent + display.impressions

        self._wait("the report", counted_all)

    def _send(self, messages: list[Event | Item]) -> None:
        display, topics = self._display, self._deployment.settings.topics
        items = [message for message in messages if isinstance(message, Item)]
        events = [message for message in messages if isinstance(message, Event)]
        display.titles |= {str(item.item_id): item.title for item in items if item.title}
        self._publisher.deliver(topics.items, (_record(item.item_id, item) for item in items))
        logged = [event for event in events if event.type != IMPRESSION]
        for event in logged:
            self._list_reader.expect(event)
        self._publisher.deliver(topics.events, (_record(event.user_id, event) for event in events))
        display.sent += len(logged)
        display.impressions += len(events) - len(logged)

    def _wait(self, what: str, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        self._poll(0)
        while not done():
            if time.monotonic() > deadline:
                raise StreamrecError(f"gave up waiting for {what} after {_TIMEOUT_SECONDS // 60} minutes")
            self._poll(_TICK_SECONDS)

    def _poll(self, wait: float) -> None:
        if time.monotonic() > self._checked_at + _CHECK_SECONDS:
            self._checked_at = time.monotonic()
            self._installation.require_running()
            self._follow_retrain()
            self._follow_models()  # second, so that a retrain which has just ended has its model here
        self._list_reader.read(wait)

    def _request_retrain(self, step: Step) -> None:
        # Forced, so that there is a swap to see on any log. An objection is reported instead.
        self._job, self._display.retrain = versions.request_retrain(self._deployment, force=True).id, step

    def _follow_retrain(self) -> None:
        display = self._display
        if self._job is None or display.retrain is None:
            return
        with self._deployment.database.transaction() as tx:
            job = retrains.get(tx, self._job)
        assert job is not None
        if job.finished_at is None:
            display.retrain.detail, display.retrain.fraction = job.message or "starting the scheduler", job.fraction
            return
        if job.status == "failed":
            raise StreamrecError(f"the demo's retrain failed: {job.message}")
        self._job = display.retrain = None
        if job.status != "live":
            display.notes.append(f"Retrain {job.id} was {job.status}: {job.message}.")

    def _follow_models(self) -> None:
        """Log each model that has gone live, including a first one that the scheduler made after a refusal."""
        display = self._display
        for model in versions.list_models(self._deployment)[::-1]:
            if model.outcome == "live" and model.version not in display.versions:
                display.versions.append(model.version)
                display.log(f"Model {model.version} is live, trained on {counted(model.events, 'event')}.")
                if model.reason:
                    display.notes.append(f"The demo forced model {model.version} past its check: {model.reason}.")


def _record(key: object, message: Event | Item) -> Outgoing:
    return str(key).encode(), msgspec.json.encode(message), None
