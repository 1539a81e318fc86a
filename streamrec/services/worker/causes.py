"""A dead letter's cause: its reason without anything of the record, so that it can be counted and kept."""

import re

_ELEMENT = re.compile(r"^element \d+: | \(and [\d,]+ more bad elements\)$")
# A value is quoted after its field's name, in at most 40 characters, and may hold quotes itself.
_VALUE = re.compile(r'^([^\s"]+) "(?:.{0,40}"(?= )|.*)')
# What a parser says may quote the record in any form.
_PARSERS_WORDS = re.compile(r"^(invalid JSON|the record does not fit schema \S+|schema \S+ is not valid \w+): .*")


def cause_of(reason: str) -> str:
    return _PARSERS_WORDS.sub(r"\1", _VALUE.sub(r"\1", _ELEMENT.sub("", reason)))
