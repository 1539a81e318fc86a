"""A seeded fault drill on real processes and replicated servers, judged against a reference of the records sent."""

import argparse
import gc
import math
import random
import shutil
import statistics
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from streamrec.local.servers import replicated_servers
from tests.faults.failovers import Failovers
from tests.faults.fleet import Fleet
from tests.faults.last_records import LastRecords
from tests.faults.operations import Operations, slot_settings
from tests.faults.plan import FAILOVERS, LANES, RESTARTS, WORKER_FAULTS, rounds
from tests.faults.proxy import ProxyProcess
from tests.faults.traffic import PARTITIONS, Traffic
from tests.logs import START
from tests.system import System

LIMIT_SECONDS = 15
UNTUNED = {"recency_half_life": 4, "recency_floor": 0.1, "trend_half_life_seconds": 600, "slow_half_life_seconds": 9600}


class Result(NamedTuple):
    injected: Counter  # by kind
    events: int
    pauses: dict  # by kind: the seconds until lists flowed again
    wrong: dict  # counts of what went wrong


class Drill:
    def __init__(self, fleet, traffic, failovers, operations, report):
        self.fleet, self.traffic, self.failovers, self.operations = fleet, traffic, failovers, operations
        self.system, self.report = fleet.system, report
        self.lanes, self.jobs = {lane: ThreadPoolExecutor(1) for lane in set(LANES.values())}, defaultdict(list)
        self.injected, self.pauses, self.troubles = [], defaultdict(list), 0

    def close(self):
        self.fleet.abandoned = True
        for lane in self.lanes.values():
            lane.shutdown(cancel_futures=True)

    @contextmanager
    def surviving(self, what):
        """A step that fails is counted, and does not waste the run."""
        try:
            yield
        except Exception:
            self.troubles += 1
            self.report(f"could not finish {what}:\n{traceback.format_exc()}")

    def is_free(self, lane):
        return all(job.done() for job in self.jobs[lane])

    def can_begin(self, fault):
        return fault not in FAILOVERS or self.is_free(LANES.get(fault))

    def inject_all(self, plan, events, deadline):
        total, begun = sum(map(len, plan)), 0
        for faults in plan:
            while faults and time.monotonic() < deadline:
                faults.remove(fault := next(filter(self.can_begin, faults), faults[0]))
                begun += 1
                with self.surviving(fault):
                    note = self.inject(fault, max(100, (events - self.traffic.sent) // (total - begun + 1)))
                    self.report(f"{begun}/{total} {fault}{note}")

    def inject(self, fault, events):
        """Each fault follows new events at once, so that it finds batches under way."""
        note, rest = "", None
        if fault in FAILOVERS:
            rest, note = self.fail_over(fault, events)
        elif fault in WORKER_FAULTS and fault != "change_slots":
            self.fleet.until(self.fleet.working)
            self.traffic.send_new(events)
            getattr(self.fleet, fault)()
        else:
            self.traffic.send_new(events)
            rest = getattr(self.operations, fault)()

        def finish():
            with self.surviving(fault):
                if rest:
                    rest()
                self.injected.append(fault)

        if rest:
            self.jobs[LANES[fault]].append(self.lanes[LANES[fault]].submit(finish))
        else:
            finish()
        return note

    def fail_over(self, fault, events):
        """Times it from a state in which lists flow. A dead server stays down until they flow without it."""
        self.fleet.until(lambda: self.can_begin(fault))
        self.fleet.await_all_working()
        self.fleet.persist(self.traffic.skip_lists)
        self.await_lists()
        self.failovers.aim(fault)
        self.traffic.send_new(events)
        began = time.monotonic()
        restore = getattr(self.failovers, fault)()
        began = time.monotonic() if fault in RESTARTS else began
        with self.surviving(f"waiting for lists after {fault}"):
            self.await_lists()
        self.pauses[fault].append(seconds := time.monotonic() - began)
        self.failovers.end_silence()
        return restore, f": lists after {seconds:.1f} s"

    def await_lists(self):
        answered = self.traffic.probe()
        self.fleet.until(lambda: answered() or (self.fleet.rng.random() < 0.1 and self.traffic.send_new(20)))

    def caught_up(self):
        self.traffic.producer.poll(0)
        cluster, topics = self.system.deployment.cluster, self.system.settings.input_topics
        ends = cluster.end_offsets(p for topic in cluster.describe(topics).values() for p in topic.partitions)
        read = self.system.sql("SELECT sum(next_offset) FROM offsets WHERE topic = ANY(%s)", list(topics))
        return not len(self.traffic.producer) and read == [(sum(ends.values()),)]

    def heal(self, events, deadline):
        self.traffic.send_new(events - self.traffic.sent)

        def jobs_done():
            for job in self.jobs["scheduler"] if time.monotonic() > deadline else ():
                job.cancel()  # unless it has begun
            return all(map(self.is_free, self.lanes))

        self.fleet.until(jobs_done, 900)
        self.fleet.await_all_working()
        self.fleet.add_worker()  # the last to start, with the last slots
        self.fleet.await_all_working()
        self.fleet.until(lambda: time.time() > self.traffic.last_expiry and self.caught_up(), 900)
        self.operations.trim_log()()

    def judge(self):
        system, reference, wrong = self.system, self.traffic.reference, Counter()
        with self.surviving("comparing with the reference"):
            wrong.update(reference.faults_in(system))
            wrong["trims that never happened"] = int(not system.sql("SELECT 1 FROM counts WHERE origin = 'retention'"))
        for slot in system.settings.pushed_slots:
            self.report(f"reading the lists of {slot}; so far {dict(wrong)}")
            with self.surviving(f"reading {slot}"):
                stale, broken = LastRecords(system, reference, slot).judge(self.fleet.until)
                wrong.update({"stale lists": len(stale), "broken rules": len(broken)})
                if stale or broken:
                    self.report(f"stale: {sorted(stale)[:10]}; broken: {sorted(broken)[:10]}")
        self.report(f"running verify; so far {dict(wrong)}")
        with self.surviving("verify"):
            wrong["verify's differences"] = len(differences := self.fleet.persist(system.differences))
            if differences:
                self.report(f"verify: {differences[:10]}")
        wrong["crashes"] = self.fleet.gave_up + sum("Traceback" in f.read_text() for f in system.folder.glob("*.log"))
        wrong["failed steps of the drill"] = self.troubles + len(self.traffic.refused)
        return dict(wrong)


@contextmanager
def prepared(folder, rng, users, report):
    """Services have their default timeouts, and reach every server through a proxy. The drill itself goes direct."""
    settings = {
        "ranking": {"trend_interval_seconds": 30} | UNTUNED | slot_settings(rng),
        "slots": {"again": {"allow_repeats": "only", "push": True}},
        "model": {"factors": 8, "alpha": 10, "regularization": 10, "sweeps": 2},
        "scheduler": {"lease_seconds": 3, "retrain_on_growth": 0},
        "sources": {"second": {"topic": "second"}},
        "kafka": {"partitions": PARTITIONS},
        "events": {"retention_days": (time.time() - START) // 86_400 + 30},
    }
    with ExitStack() as stack:
        proxies, to_brokers = stack.enter_context(ProxyProcess()), []

        def relay(port):
            to_brokers.append(proxies.Proxy(port))
            return to_brokers[-1].port()

        servers = stack.enter_context(replicated_servers(folder / "servers", relay=relay))
        to_postgres = {member: proxies.Proxy(member.port) for member in servers.postgres.members}
        for member in servers.postgres.members:
            stack.callback(member.kill)
        system = stack.enter_context(System(servers.environment, folder, base={}, **settings))
        system.create_topic("second", PARTITIONS)
        variables = {
            "STREAMREC_DATABASE_URL": servers.postgres.url(proxy.port() for proxy in to_postgres.values()),
            "STREAMREC_KAFKA_BROKERS": servers.kafka.relayed_brokers,
        }
        traffic, fleet = stack.enter_context(closing(Traffic(system, rng, users))), Fleet(system, rng, variables)
        failovers = Failovers(servers, fleet, to_postgres, dict(zip(servers.kafka.nodes, to_brokers, strict=True)))
        operations = Operations(fleet, traffic, servers.postgres, to_postgres)
        yield stack.enter_context(closing(Drill(fleet, traffic, failovers, operations, report)))


def run(folder, plan, events, seed=0, minutes=math.inf, report=print):
    """Inject the rounds of faults in `plan`, but begin none after `minutes`, and then judge what is stored."""
    deadline = time.monotonic() + 60 * minutes
    with prepared(folder, random.Random(seed), max(200, events // 250), report) as drill:
        drill.traffic.send_new(2000)
        drill.inject_all(plan, events, deadline)
        report("waiting for things to be quiet")
        with drill.surviving("healing"):
            drill.heal(events, deadline)
        report("comparing the log and the vectors")
        wrong = drill.judge()
    return Result(Counter(drill.injected), drill.traffic.sent, drill.pauses, wrong)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seed": 1, "faults": 500, "events": 5_000_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--minutes", type=float, default=math.inf, help="begin no fault after this long")
    given, began = parser.parse_args(), time.monotonic()

    def report(line):
        print(f"{time.strftime('%T', time.gmtime())} {time.monotonic() - began:5.0f} s  {line}", flush=True)

    gc.set_threshold(1_000_000)  # the reference holds millions of objects, and collecting them would add to pauses
    report(f"logs and data are in {(folder := Path(tempfile.mkdtemp(prefix='streamrec-drill-')))}")
    result = run(folder, rounds(given.faults, given.seed), given.events, given.seed, given.minutes, report)
    print(f"{'fault':20}times  seconds until lists flow: median, worst")
    for fault, times in result.injected.most_common():
        pauses = result.pauses.get(fault)
        print(f"{fault:20}{times:5}" + (f"{statistics.median(pauses):7.1f}{max(pauses):7.1f}" if pauses else ""))
    slow = sum(seconds > LIMIT_SECONDS for pauses in result.pauses.values() for seconds in pauses)
    wrong = result.wrong | {f"pauses over {LIMIT_SECONDS} s": slow}
    counts = ", ".join(f"{count} {what}" for what, count in wrong.items())
    report(f"{result.injected.total()} faults, {result.events:,} events; {counts}")
    if any(wrong.values()):
        raise SystemExit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
