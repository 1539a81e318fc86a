"""Contexts, on a stand-in that looks ids up as Confluent's registry does. The tests' real registry has none."""

import json
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from confluent_kafka import Message

from streamrec.broker.registry import deserializer_for
from streamrec.settings.sources import RegistrySettings, Source


def schema(name, field, kind="string", subject=None):
    text = json.dumps({"type": "record", "name": name, "fields": [{"name": field, "type": kind}]})
    return {"schema": text, "references": [{"name": kind, "subject": subject, "version": 1}] if subject else []}


# By context and id: the subject, and the schema.
SCHEMAS = {
    ("", 1): ("orders-value", schema("Order", "order")),
    ("", 2): ("track", schema("Track", "default_track")),
    (":.music:", 1): ("plays-value", schema("Play", "play")),
    (":.music:", 2): ("track", schema("Track", "music_track")),
    (":.music:", 3): ("plays-value", schema("Play", "play", "Track", "track")),
    (":.music:", 4): ("plays-value", schema("Play", "play", "Album", ":.shared:album")),
    (":.shared:", 1): ("album", schema("Album", "album", "Track", "track")),
    (":.shared:", 2): ("track", schema("Track", "shared_track")),
}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        path, [subject] = unquote(url.path).split("/")[1:], parse_qs(url.query).get("subject", [None])
        contexts = ["", ":.music:", ":.shared:"] if subject else [""]
        if path[0] == "contexts":
            contexts, path, subject = [f":{path[1]}:"], path[2:], None
        entries = [
            body | {"subject": context + name, "id": number, "version": 1}
            for (context, number), (name, body) in SCHEMAS.items()
            if (path[:3] == ["schemas", "ids", str(number)] and context in contexts and subject in (None, name))
            or (path[0] == "subjects" and path[1:2] == [context + name])
        ]
        if path == ["subjects"]:
            self.answer(200, [])
        elif not entries:
            self.answer(404, {"error_code": 40403, "message": "not found"})
        else:
            self.answer(200, entries if path[-1] == "versions" else entries[0])

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "topic", "schema_id", "expected"),
    [
        ("", "orders", 1, {"order": "x"}),
        ("", "plays", 1, {"play": "x"}),
        ("", "plays", 3, {"play": {"music_track": "x"}}),
        ("", "plays", 4, {"play": {"album": {"shared_track": "x"}}}),
        ("", "named-by-record", 2, {"default_track": "x"}),
        ("/contexts/.music", "named-by-record", 2, {"music_track": "x"}),
    ],
)
def test_an_id_and_its_references_are_read_in_the_topics_context(url, path, topic, schema_id, expected):
    deserialize = deserializer_for(Source(format="avro"), RegistrySettings(url=url + path))
    assert deserialize(Message(topic=topic, value=struct.pack(">bI", 0, schema_id) + b"\2x")) == expected
