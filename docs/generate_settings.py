"""Writes settings.md from the settings classes. Run it as `python docs/generate_settings.py`."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from streamrec.settings import PREFIX, Settings
from streamrec.settings.section import Section
from streamrec.settings.services import RESERVED_PROPERTIES

PAGE = Path(__file__).with_name("settings.md")

_INTRODUCTION = """\
<!-- Written by docs/generate_settings.py. Edit that, or the docstrings in streamrec/settings/. -->

# Settings

Settings come from a TOML file, named by `--config` or `STREAMREC_CONFIG`, and from variables, which override it.
`STREAMREC_DATABASE_URL` and `STREAMREC_KAFKA_BROKERS` are enough to run.
[deploy/streamrec.example.toml](../deploy/streamrec.example.toml) is a file to start from.

In a variable's name, `__` separates a table from its key. A list or a whole table is written as JSON. An empty variable
counts as unset. An unknown name, in the file or after `STREAMREC_`, is an error.

```sh
export STREAMREC_MODEL__FACTORS=128
export STREAMREC_EVENTS__WEIGHTS='{{"share": 4}}'
```

## Kafka properties

`[kafka.properties]` passes librdkafka properties to every Kafka client. Their values are treated as secrets. In a
variable's name, `_` stands for a property's dot: `STREAMREC_KAFKA__PROPERTIES__SASL_PASSWORD`.

```toml
[kafka.properties]
"security.protocol" = "SASL_SSL"
"sasl.mechanism" = "SCRAM-SHA-512"
"sasl.username" = "streamrec"
```

{reserved}
"""
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def page() -> str:
    names = ", ".join(f"`{name}`" for name in sorted(RESERVED_PROPERTIES))
    reserved = textwrap.fill(f"streamrec's guarantees rest on these, so setting one is an error: {names}.", 120)
    return "\n".join([_INTRODUCTION.format(reserved=reserved), *_tables(Settings, ())])


def _tables(section: type[Section], path: tuple[str, ...]) -> Iterator[str]:
    fields = section.model_fields
    inner = {name: table for name, field in fields.items() if (table := _table_in(field, (*path, name)))}
    inner.pop("variants", None)  # their keys are those of a slot
    heading = f"`[{'.'.join(path)}]`" if path else "Top level"
    rows = [_row((*path, name), field) for name, field in fields.items() if name not in inner]
    yield "\n".join([f"## {heading}", "", "| setting | variable | default | meaning |", "|---|---|---|---|", *rows, ""])
    for table in inner.values():
        yield from _tables(*table)


def _table_in(field: FieldInfo, path: tuple[str, ...]) -> tuple[type[Section], tuple[str, ...]] | None:
    """The table that a field holds, or holds one of for each name that the user chooses."""
    kind = field.annotation
    if get_origin(kind) is dict:
        kind, path = get_args(kind)[1], (*path, "NAME")
    return (kind, path) if isinstance(kind, type) and issubclass(kind, Section) else None


def _row(path: tuple[str, ...], field: FieldInfo) -> str:
    if not field.description:
        raise ValueError(f"the setting {'.'.join(path)} has no docstring")
    default = field.get_default(call_default_factory=True)
    cells = [
        f"`{path[-1]}`",
        f"`{PREFIX}{'__'.join(path).upper()}`",
        "–" if default in (None, (), {}, PydanticUndefined) else _literal(default),
        " ".join([*field.description.split(), *_limits(field)]),
    ]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _limits(field: FieldInfo) -> Iterator[str]:
    kinds = [] if get_origin(field.annotation) is dict else [field.annotation, *get_args(field.annotation)]
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    if choices and bool not in kinds:
        yield f"One of {', '.join(map(_literal, choices))}."
    bounds = [
        f"{sign} {getattr(rule, name):g}"
        for rule in field.metadata
        for name, sign in _BOUNDS.items()
        if hasattr(rule, name)
    ]
    if bounds:
        yield f"Must be {' and '.join(bounds)}."


def _literal(value: object) -> str:
    return f"`{json.dumps(value, ensure_ascii=False)}`"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
