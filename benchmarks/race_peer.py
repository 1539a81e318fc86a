"""The peer in `race`: a batched script around `implicit`, as a good team would write it.

It logs each event once, sums strengths in Postgres, folds in exactly and commits its offset with the data. It has no
recency, trend, locks, stored lists or dead letters.

usage: race_peer.py prepare HISTORY.parquet | race_peer.py work BATCH_SIZE
"""

import os
import sys
import time

import msgspec
import numpy as np
import polars as pl
import psycopg
import scipy.sparse
from confluent_kafka import Consumer, Producer, TopicPartition
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

NAMESPACE, BROKERS = os.environ["STREAMREC_NAMESPACE"], os.environ["STREAMREC_KAFKA_BROKERS"]

TABLES = """
CREATE TABLE log (who text COLLATE "C", id text COLLATE "C", item int, kind text, at timestamptz, liked bool,
                  UNIQUE (who, id));
CREATE TABLE taste (who text COLLATE "C", item int, likes int, times int, PRIMARY KEY (who, item));
CREATE TABLE place (next bigint);
INSERT INTO place VALUES (0);
"""
ABSORB = """
WITH fresh AS (INSERT INTO log TABLE inbox ON CONFLICT DO NOTHING RETURNING who, item, liked)
INSERT INTO taste SELECT who, item, count(*) FILTER (WHERE liked), count(*) FROM fresh GROUP BY who, item
ON CONFLICT (who, item) DO UPDATE SET likes = taste.likes + excluded.likes, times = taste.times + excluded.times
"""
RECALL = """
SELECT who, had.* FROM (SELECT DISTINCT who FROM inbox) touched CROSS JOIN LATERAL (
    SELECT sum(times)::int, count(*)::int, string_agg(int4send(item) || int4send(likes), '')
    FROM taste WHERE taste.who = touched.who
) had
"""


class Heard(msgspec.Struct, gc=False):
    user_id: str
    event_id: str
    item_id: str
    type: str
    timestamp: str
    played_ms: int | None = None


class Scored(msgspec.Struct, gc=False):
    item_id: str
    score: float


def absorb(db: psycopg.Connection, events: pl.DataFrame, numbers: dict[str, int]) -> None:
    item = pl.Series([numbers.setdefault(name, len(numbers)) for name in events["item_id"].to_list()])
    liked = (pl.col("played_ms") >= 30_000).fill_null(True) if "played_ms" in events.columns else pl.lit(True)
    with db.cursor().copy("COPY inbox FROM STDIN CSV") as copy:
        copy.write(
            events.select("user_id", "event_id", item, "type", "timestamp", liked).write_csv(include_header=False)
        )
    db.execute(ABSORB)


def confidences(db: psycopg.Connection, width: int) -> tuple[tuple[str, ...], tuple[int, ...], scipy.sparse.csr_matrix]:
    who, times, lengths, pairs = zip(*db.execute(RECALL, binary=True), strict=True)
    item, likes = np.frombuffer(b"".join(pairs), ">i4").astype(np.int32).reshape(-1, 2).T
    row, modelled = np.repeat(np.arange(len(who)), lengths), item < width
    values = (1 + 10 * np.log1p(likes[modelled])).astype(np.float32)
    return who, times, scipy.sparse.csr_matrix((values, (row[modelled], item[modelled])), (len(who), width))


def prepare(db: psycopg.Connection, als: AlternatingLeastSquares, history: str) -> None:
    numbers: dict[str, int] = {}
    absorb(db, pl.read_parquet(history), numbers)
    als.fit(confidences(db, len(numbers))[2], show_progress=False)
    np.savez("peer.npz", names=list(numbers), factors=als.item_factors)


def work(db: psycopg.Connection, als: AlternatingLeastSquares, batch_size: str) -> None:
    with np.load("peer.npz") as saved:
        names, als.item_factors = saved["names"].astype(object), saved["factors"]
    numbers = {name: number for number, name in enumerate(names)}
    lists = Producer({"bootstrap.servers": BROKERS, "partitioner": "murmur2_random", "enable.idempotence": True})
    events = Consumer({"bootstrap.servers": BROKERS, "group.id": NAMESPACE, "fetch.queue.backoff.ms": 10})
    events.assign([TopicPartition(f"{NAMESPACE}.events", 0, db.execute("TABLE place").fetchall()[0][0])])
    db.commit()
    decoder = msgspec.json.Decoder(Heard)
    while True:
        if batch := events.consume(int(batch_size), 0.05):
            heard = decoder.decode_lines(b"\n".join(record.value() for record in batch))
            absorb(
                db, pl.DataFrame({name: [getattr(h, name) for h in heard] for name in Heard.__struct_fields__}), numbers
            )
            who, times, matrix = confidences(db, len(names))
            best, scores = als.recommend(np.arange(len(who)), matrix, N=20, recalculate_user=True)
            common = {"model_version": 1, "source": "personal", "generated_at": time.strftime("%FT%TZ", time.gmtime())}
            for user, count, items, values in zip(who, times, names[best].tolist(), scores.tolist(), strict=True):
                message = {
                    "user_id": user,
                    "event_count": count,
                    **common,
                    "items": list(map(Scored, items, values, strict=True)),
                }
                lists.produce(f"{NAMESPACE}.recommendations", msgspec.json.encode(message), user)
            lists.flush()
            db.execute("UPDATE place SET next = %s", [batch[-1].offset() + 1])
            db.commit()


if __name__ == "__main__":
    threadpool_limits(1, "blas")  # implicit runs its own threads, and asks for this
    command, argument = sys.argv[1:]
    with psycopg.connect(os.environ["STREAMREC_DATABASE_URL"], options=f"-c search_path={NAMESPACE}") as connection:
        if command == "prepare":
            connection.execute(f"CREATE SCHEMA {NAMESPACE}; {TABLES}")
        connection.execute("CREATE TEMP TABLE inbox (LIKE log) ON COMMIT DELETE ROWS")
        {"prepare": prepare, "work": work}[command](
            connection, AlternatingLeastSquares(64, 100, random_state=0), argument
        )
