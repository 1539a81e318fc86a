"""Taking secrets out of text that other libraries wrote."""

import re
from collections.abc import Iterable

_SHORTEST = 3  # hiding every "1" or "a" would leave nothing to read


def redacted(text: str, secrets: Iterable[str]) -> str:
    """Replace each secret with `***`, and each of its words too, since a parser may quote only a part of it."""
    words = {word for secret in secrets for word in (secret, *re.split(r"[\s,:=/@]+", secret))}
    for word in sorted(words, key=len, reverse=True):
        if len(word) >= _SHORTEST:
            text = re.sub(rf"(?<!\w)(?<!\w\.){re.escape(word)}(?!\.?\w)", "***", text)
    return text
