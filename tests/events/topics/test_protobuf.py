"""Protobuf schemas in both forms that registries give: source, and compiled."""

import base64
import io

import pytest
from google.protobuf import descriptor_pool, json_format, message_factory

from streamrec.events.topics import protobuf

TRACK = 'syntax = "proto3"; package music; message Track { string id = 1; }'
OUTER = """
syntax = "proto3";
import "music/track.proto";
import "google/protobuf/wrappers.proto";
import "google/protobuf/duration.proto";
message Outer {
  message Listen {
    repeated music.Track tracks = 1;
    map<string, string> context = 2;
    google.protobuf.Int64Value user = 3;
    google.protobuf.Duration played = 4;
    float rating = 5;
    optional int32 skips = 6;
    int32 unset = 7;
    optional string event = 8;
    bool test = 9;
  }
}
"""


@pytest.fixture(scope="module")
def files():
    files = {}
    protobuf._add("music/track.proto", TRACK, files)
    protobuf._add("outer.proto", OUTER, files)
    return files


@pytest.mark.parametrize("compiled", [False, True])
def test_nested_message_with_imports_becomes_plain_values(files, compiled):
    pool = descriptor_pool.DescriptorPool()
    for file in files.values():
        pool.Add(file)
    sent = {"tracks": [{"id": "t9"}], "context": {"a": "b"}, "user": 0, "played": "1.5s", "rating": 0.1, "skips": 0}
    message = json_format.ParseDict(sent, message_factory.GetMessageClass(pool.FindMessageTypeByName("Outer.Listen"))())
    in_base64 = (base64.b64encode(files[n].SerializeToString()).decode() for n in ("outer.proto", "music/track.proto"))
    outer, track = in_base64 if compiled else (OUTER, TRACK)
    read = protobuf.reader_of(outer, {"music/track.proto": track})
    expected = sent | {"played": 1500, "unset": None, "event": None, "test": False}
    assert read(io.BytesIO(message.SerializeToString()), [0, 0]) == expected


def test_schema_that_does_not_compile_says_why():
    with pytest.raises(ValueError, match="Missing"):
        protobuf.reader_of('syntax = "proto3"; message A { Missing b = 1; }', {})
