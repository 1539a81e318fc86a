"""Runs a small deployment, and records its tables and topics for the upgrade test.

Run it in a checkout of the release to record: PYTHONPATH=. python THIS_FILE OUTPUT.json.gz
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

from streamrec.local.servers import local_servers
from tests.logs import START, click, clicks, counts, item_ids
from tests.system import System


def play(system):
    """Returns the files that were imported, and each user's number of events."""
    timed = [
        *clicks(400),
        *(click(f"u{n}", f"i{n + 40}", type="purchase", timestamp=START + 500 + n) for n in range(10)),
        *(click("u1", "i7", type="listen", timestamp=START + 600 + n, played_ms=200_000) for n in range(10)),
        click("u1", "i7", type="dislike", timestamp=START + 700),
        click("u2", "i8", type="listen", timestamp=START + 700, played_ms=900),
        click("erased", "i1", timestamp=START),
    ]
    untimed = [click("u3", "i1"), click("u3", "i1"), click("u4", "i2", event_id="a"), click("erased", "i2")]
    streamed = [*clicks(60, seed=1, start=START + 800), click("u5", "i3"), click("erased", "i3")]
    queued = clicks(30, seed=2, start=START + 900)
    files = [system.write(timed), system.write(untimed)]
    for file in files:
        system.cli("import", file)
    first, _ = system.train(), system.train()
    system.cli("rollback", first)
    scheduler = system.spawn("scheduler")
    system.spawn("worker")
    system.send([*streamed, b"not JSON"])
    withdrawn = item_ids(system.await_lists(counts(timed, untimed, streamed), first)["u0"])[0]
    system.send([{"item_id": withdrawn, "title": "Sold out", "available": False}], system.topics.items)
    system.cli("erase", "erased")
    system.eventually(lambda: system.sql("SELECT count(*) FROM observations") == [(0,)])
    scheduler.terminate()
    scheduler.wait()
    system.send(queued)
    expected = counts(timed, untimed, streamed, queued)
    del expected["erased"]
    system.await_lists(expected, first)
    system.cli("verify")
    return [file.read_text() for file in files], expected


def table_text(connection, table):
    with connection.cursor().copy(f"COPY {table} TO STDOUT") as copy:
        return b"".join(copy).decode()


def records(system, topic):
    return [
        {
            "partition": record.partition(),
            "timestamp": record.timestamp()[1],
            "key": record.key() and record.key().decode(),
            "value": record.value() and record.value().decode(),
            "headers": [(name, value.decode()) for name, value in record.headers() or ()],
        }
        for record in system.drain(system.consumer(topic))
    ]


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        local_servers() as servers,
        System(servers.environment, Path(folder), namespace="released") as system,
        system.connect() as connection,
    ):
        files, expected = play(system)
        tables = system.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'released' ORDER BY 1 DESC")
        recording = {
            "files": files,
            "event_counts": expected,
            "tables": {table: table_text(connection, table) for (table,) in tables},
            "sequences": system.sql("SELECT sequencename, last_value FROM pg_sequences WHERE last_value > 0"),
            "topics": {topic: records(system, topic) for topic in system.topics},
        }
    Path(sys.argv[1]).write_bytes(gzip.compress(json.dumps(recording).encode()))
