"""All settings: a TOML file, overridden by `STREAMREC_` variables."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from streamrec.errors import NotFoundError, StreamrecError
from streamrec.settings.events import EventSettings
from streamrec.settings.experiments import REVENUE, Experiment, ExperimentSettings
from streamrec.settings.model import ModelSettings
from streamrec.settings.ranking import RankingSettings
from streamrec.settings.section import Section
from streamrec.settings.services import HttpSettings, KafkaSettings, ReportSettings, SchedulerSettings, WorkerSettings
from streamrec.settings.slots import DEFAULT_SLOT, EXPERIMENTS, NAME_PATTERN, Slot, SlotSettings
from streamrec.settings.sources import ITEM_SOURCE, RegistrySettings, Source

PREFIX = "STREAMREC_"


class Topics(NamedTuple):
    events: str
    items: str
    recommendations: str
    dead_letters: str

    def of_slot(self, name: str) -> str:
        return self.recommendations if name == DEFAULT_SLOT else f"{self.recommendations}.{name}"


class Settings(Section):
    database_url: SecretStr | None = None
    """A `postgresql://` URL. Of several hosts, the one that can write is used."""

    kafka_brokers: str | None = None
    """`host:port,…`"""

    namespace: str = Field(default="streamrec", pattern=r"^[A-Za-z0-9._-]{1,63}$")
    """Names the Postgres schema, the default topics and the consumer group."""

    events: EventSettings = EventSettings()
    model: ModelSettings = ModelSettings()
    ranking: RankingSettings = RankingSettings()
    slots: dict[str, SlotSettings] = Field(default_factory=dict, max_length=100)
    experiments: dict[str, ExperimentSettings] = Field(default_factory=dict)
    report: ReportSettings = ReportSettings()
    kafka: KafkaSettings = KafkaSettings()
    registry: RegistrySettings = RegistrySettings()
    worker: WorkerSettings = WorkerSettings()
    scheduler: SchedulerSettings = SchedulerSettings()
    http: HttpSettings = HttpSettings()
    sources: dict[str, Source] = Field(default_factory=dict)

    @property
    def topics(self) -> Topics:
        return Topics(
            self.kafka.events_topic or f"{self.namespace}.events",
            self.kafka.items_topic or f"{self.namespace}.items",
            self.kafka.recommendations_topic or f"{self.namespace}.recommendations",
            self.kafka.dead_letters_topic or f"{self.namespace}.dead-letters",
        )

    @property
    def pushed_slots(self) -> list[str]:
        return [DEFAULT_SLOT, *(name for name, slot in self.slots.items() if slot.push)]

    @property
    def list_topics(self) -> list[str]:
        return list(map(self.topics.of_slot, self.pushed_slots))

    @property
    def list_settings(self) -> dict[str, Any]:
        """Each pushed slot as JSON, and the experiments: all that changes a pushed list without a retrain."""
        slots = {name: self.slot(name).model_dump(mode="json") for name in self.pushed_slots}
        if running := [self.experiment(slot) for slot in sorted(each.slot for each in self.experiments.values())]:
            slots[DEFAULT_SLOT][EXPERIMENTS] = [each.model_dump(mode="json") for each in running if each]
        return slots

    @property
    def all_slots(self) -> list[Slot]:
        return list(map(self.slot, [DEFAULT_SLOT, *self.slots]))

    @property
    def all_rules(self) -> list[Slot]:
        """Every slot, and every variant of one."""
        running = [self.experiment(each.slot) for each in self.experiments.values()]
        return self.all_slots + [rules for each in running if each for rules in each.rules]

    def experiment(self, slot: str) -> Experiment | None:
        """The one on this slot."""
        found = (each.resolved(name, self.slot(slot)) for name, each in self.experiments.items() if each.slot == slot)
        return next(found, None)

    def slot(self, name: str | None = None) -> Slot:
        """With all that it inherits from `[ranking]`. Raises NotFoundError."""
        default = self.ranking.slot()
        if name in (None, DEFAULT_SLOT):
            return default
        if (own := self.slots.get(name or "")) is None:
            raise NotFoundError(f"there is no slot {name}; found: {', '.join([DEFAULT_SLOT, *self.slots])}")
        changes = {key: getattr(own, key) for key in own.model_fields_set - {"push"}}
        return default.model_copy(update={"name": name, "where": {}, "also_where": (default.where,)} | changes)

    @property
    def group(self) -> str:
        return self.kafka.group or self.namespace

    @property
    def event_topics(self) -> dict[str, Source]:
        """Each topic that workers read events from, and how to read it."""
        return {self.topics.events: Source()} | self._source_topics("events")

    @property
    def item_topics(self) -> dict[str, Source]:
        """Likewise for items."""
        return {self.topics.items: ITEM_SOURCE} | self._source_topics("items")

    def _source_topics(self, kind: str) -> dict[str, Source]:
        return {source.topic: source for source in self.sources.values() if source.topic and source.kind == kind}

    @property
    def input_topics(self) -> list[str]:
        return [*self.event_topics, *self.item_topics]

    @property
    def required_topics(self) -> list[str]:
        """The items topic is optional, and so is the events topic where a source of events names another."""
        events = self._source_topics("events") or [self.topics.events]
        return [*events, *self._source_topics("items"), *self.list_topics, self.topics.dead_letters]

    @field_validator("kafka_brokers")
    @classmethod
    def _no_credentials(cls, brokers: str | None) -> str | None:
        if brokers and "@" in brokers:  # errors quote the address
            raise ValueError("a user and password belong in kafka.properties, as sasl.username and sasl.password")
        return brokers

    @field_validator("slots")
    @classmethod
    def _named_for_topics(cls, slots: dict[str, SlotSettings]) -> dict[str, SlotSettings]:
        for name in slots:
            if name == DEFAULT_SLOT:
                raise ValueError("the slot default is described by [ranking]")
            if not re.fullmatch(NAME_PATTERN, name):
                raise ValueError(f"a slot's name is up to 63 letters, digits, - and _, unlike {name!r}")
        return slots

    @model_validator(mode="after")
    def _experiments_can_run(self) -> Self:
        on_slot, slots = dict[str, str](), [DEFAULT_SLOT, *self.slots]
        goals = [REVENUE, *(kind for kind, weight in self.events.counted_weights.items() if weight >= 0)]
        goals = [goal for goal in goals if goal not in ("hide", "impression", "alias")]
        for name, each in self.experiments.items():
            if not re.fullmatch(NAME_PATTERN, name):
                raise ValueError(f"an experiment's name is up to 63 letters, digits, - and _, unlike {name!r}")
            if each.slot not in slots:
                raise ValueError(f"experiments.{name}.slot is {each.slot}, but the slots are {', '.join(slots)}")
            if (other := on_slot.setdefault(each.slot, name)) != name:
                raise ValueError(f"the slot {each.slot} has the experiments {other} and {name}; run one at a time")
            if each.goal not in (None, *goals):
                raise ValueError(f"experiments.{name}.goal is {each.goal}; leave it out, or use {', '.join(goals)}")
        return self

    @model_validator(mode="after")
    def _consumed_by_known_types(self) -> Self:
        for slot in self.all_rules:
            if unknown := set(slot.consumed_by or ()) - self.events.counted_weights.keys():
                raise ValueError(f"consumed_by in the slot {slot.name} names {min(unknown)}, which has no weight")
        return self

    @model_validator(mode="after")
    def _one_use_for_each_topic(self) -> Self:
        sources = [source.topic for source in self.sources.values() if source.topic]
        own = {"events": self.topics.events, "items": self.topics.items}
        inputs = [topic for kind, topic in own.items() if topic not in self._source_topics(kind)]
        names = [*sources, *inputs, *self.list_topics, self.topics.dead_letters]
        if shared := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"the topic {shared[0]} is named for two purposes")
        return self

    def item_source(self, name: str | None) -> Source:
        """As `source`, where only items will do."""
        if name is not None and self.source(name).kind != "items":
            raise StreamrecError(f'the source {name} reads events; for items, set kind = "items" in it')
        return ITEM_SOURCE if name is None else self.source(name)

    def source(self, name: str | None) -> Source:
        if name is None:
            return Source()
        if name not in self.sources:
            raise StreamrecError(f"no [sources.{name}] in the settings; found: {', '.join(self.sources) or 'none'}")
        return self.sources[name]


def load_settings(path: Path | None = None) -> Settings:
    """Read `path` or `STREAMREC_CONFIG`, then variables such as `STREAMREC_MODEL__FACTORS`."""
    path = path or (Path(named) if (named := os.environ.get(f"{PREFIX}CONFIG")) else None)
    try:
        from_file = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
    except (OSError, ValueError) as error:
        raise StreamrecError(f"cannot read the settings in {path}: {error}") from None
    try:
        return Settings.model_validate(_overlay(from_file, _from_environment()))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        name = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            raise StreamrecError(f"unknown setting {name}") from None
        raise StreamrecError(f"bad setting{name and ' '}{name}: {first['msg'].removeprefix('Value error, ')}") from None


def _from_environment() -> dict[str, Any]:
    class Fields(BaseSettings, Settings):  # type: ignore[misc]
        pass

    # Kubernetes adds NAME_PORT and NAME_SERVICE_HOST for each Service; links are off in the shipped manifests.
    for variable, value in os.environ.items():
        name = variable.removeprefix(PREFIX).split("__")[0].lower()
        if variable.startswith(PREFIX) and name not in {"config", *Settings.model_fields}:
            raise StreamrecError(f"unknown setting {variable}")
        if variable.startswith(PREFIX) and name != "config" and re.search("[\ud800-\udfff]", value):
            raise StreamrecError(f"bad setting {variable}: it is not valid UTF-8 text")
    try:
        return EnvSettingsSource(Fields, env_prefix=PREFIX, env_nested_delimiter="__", env_ignore_empty=True)()
    except SettingsError as error:
        raise StreamrecError(f"bad setting in the environment: {error}") from None


def _overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for name, value in above.items():
        both_tables = isinstance(value, dict) and isinstance(below.get(name), dict)
        merged[name] = _overlay(below[name], value) if both_tables else value
    return merged
