"""JSON Schemas of the messages. `python -m streamrec.events.schemas docs/schemas` writes them."""

import json
import sys
from pathlib import Path

import msgspec

from streamrec.events.topics.messages import DeadLetter, Event, Item, RecommendationList

MESSAGES = {"event": Event, "item": Item, "list": RecommendationList, "dead-letter": DeadLetter}


def schema_files() -> dict[str, str]:
    """The text of each schema, by file name."""
    files = {}
    for name, message in MESSAGES.items():
        definitions = msgspec.json.schema(message)["$defs"]
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **definitions.pop(message.__name__)}
        if message is Event:
            schema["anyOf"] = [{"required": ["item_id"]}, {"required": ["type", "previous_id"]}]
        if definitions:
            schema["$defs"] = definitions
        files[f"{name}.json"] = json.dumps(schema, indent=2, ensure_ascii=False) + "\n"
    return files


if __name__ == "__main__":
    for file_name, text in schema_files().items():
        Path(sys.argv[1], file_name).write_text(text, "utf-8")
