"""Finds fields that look like a time, type or availability that is not being read. None is ever read in its place."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from streamrec.events.fields.paths import normal_name
from streamrec.events.fields.verdicts import quoted
from streamrec.settings.events import DEFAULT_WEIGHTS

_TIME_NAME = re.compile(r"time|date|stamp|epoch|^(?:ts|t|when)$|(?:[_ ]ts|[_ ]at|edat|created)$", re.IGNORECASE)
_WRITTEN_DATE = re.compile(r"\s*(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.](?:\d\d?|[A-Za-z]{3})[-/.]\d{4})(?:[T ,]|$)")
_EPOCH = re.compile(r"(?:[89]\d{8}|[12]\d{9})(?:\d{3}){0,3}(?:\.\d+)?")
_TYPE_NAME = re.compile(
    r"type|(?:user)?(?:event|evt|action|activity|interaction|behaviou?r|feedback|verb)\.?(?:type|name|kind|action)?"
)
_AVAILABLE_NAME = re.compile(
    r"(?:is)?(?:available|availability|unavailable|(?:in|outof)?stock|soldout|active|enabled|published|discontinued)"
    r"|(?:stock|inventory)(?:status|level|count|quantity|qty)?"
)
_COMMON_TYPES = {*DEFAULT_WEIGHTS, "view", "buy", "addtocart", "transaction"}
_PARTIAL_SAMPLE = 500  # cells; a sample this long may be only the start of a sorted file
UNSEEN = "?"  # stands for the values that a sample does not show


class LookAlike(NamedTuple):
    field: str
    resembles: Callable[[str, list[str]], bool]  # given a name, and some of its values
    advice: str  # with {} for the name

    def find(self, names: Iterable[str], sample: Callable[[str], list[object]]) -> str | None:
        """The first of `names` that resembles the field. `sample` gives some of a name's values."""
        for name in names:
            cells = sample(name)
            values = [str(cell) for cell in cells if cell is not None and cell != ""]
            values += [UNSEEN] if len(cells) >= _PARTIAL_SAMPLE else []
            if values and self.resembles(name.removeprefix("each:"), values):
                return name
        return None

    def message(self, name: str) -> str:
        return f"no {self.field}, but {quoted(name)} looks like it; {self.advice.format(quoted(name))}"


def _is_time(name: str, values: list[str]) -> bool:
    written = sum(bool(_WRITTEN_DATE.match(value)) for value in values)
    epochs = 0 if normal_name(name).endswith("id") else sum(bool(_EPOCH.fullmatch(value)) for value in values)
    # play_time and time_spent hold small numbers.
    named = _TIME_NAME.search(name) and any(len(value) >= 8 and re.search(r"\d\d", value) for value in values[:10])
    return bool(named) or 2 * (written + epochs) > len(values)


def is_type_name(name: str) -> bool:
    return bool(_TYPE_NAME.fullmatch(normal_name(name)))


def _is_type(name: str, values: list[str]) -> bool:
    types = [kind for kind in map(normal_name, values) if kind in _COMMON_TYPES]
    named = is_type_name(name) and not values[0].startswith(("{", "["))
    return named or (2 * len(types) > len(values) and (set(types) != {"click"} or UNSEEN in values))


def is_availability_name(name: str) -> bool:
    return bool(_AVAILABLE_NAME.fullmatch(normal_name(name)))


TIME = LookAlike(
    "timestamp", _is_time, "set timestamp = {} in a [sources.NAME] table, or timestamp = [] to go without times"
)
TYPE = LookAlike("type", _is_type, "set type = {} in a [sources.NAME] table, or type = [] if all are clicks")
AVAILABLE = LookAlike(
    "available",
    lambda name, _: is_availability_name(name),
    'rename {0} to available, or in a source with kind = "items" set available = {0}, or available = []',
)
