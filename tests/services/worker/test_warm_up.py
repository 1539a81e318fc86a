from tests.logs import START, click, clicks, counts

# Runs a worker, and says so whenever a kernel is compiled or loaded while a transaction that may hold locks is open.
WATCHED = """
from numba.core.dispatcher import Dispatcher
from streamrec.services.worker.ingest import Ingest
from streamrec.services.worker.refresh import Refresher
from streamrec.cli.main import main

inside = []

def watch(owner, name):
    real = getattr(owner, name)
    def watched(*arguments):
        inside.append(name)
        try:
            return real(*arguments)
        finally:
            inside.pop()
    setattr(owner, name, watched)

def compile(self, signature, real=Dispatcher.compile):
    if inside:
        print("COMPILED", self.py_func.__qualname__, signature, flush=True)
    return real(self, signature)

watch(Ingest, "_commit"), watch(Refresher, "_refresh")
Dispatcher.compile = compile
main()
"""


def test_no_kernel_compiles_inside_a_transaction(system):
    history, live = clicks(400), [*clicks(50, users=60, seed=1, start=START + 400), click("u1", "i1", type="dislike")]
    system.load(history)
    version = system.train()
    worker = system.spawn("worker", program=("-c", WATCHED))
    system.await_lists(counts(history), version)
    system.send(live)
    system.await_lists(counts(history, live), version)
    system.send([*live[:5], click("u2", "i2")])
    system.await_lists(counts(history, live, [click("u2", "i2")]), version)
    assert [line for line in worker.log.read_text().splitlines() if line.startswith("COMPILED")] == []
