from contextlib import closing

from streamrec.services.scheduler import repair
from streamrec.services.scheduler.repair import OutputRepair
from tests.logs import click


def test_repair_touches_only_records_that_this_deployment_wrote(system):
    system.worker()
    system.send([click("u", "i")])
    system.await_lists({"u": 1})
    own, topic = system.records[0].headers(), system.topics.recommendations
    others = {"plain": [], "numbered": [("revision", b"7")], "neighbour": [("revision", b"7"), ("deployment", b"x")]}
    for key, headers in (others | {"never committed": own}).items():
        system.send([b'{"a": 1}'], topic, key=key, headers=headers)
    with closing(OutputRepair(system.deployment)) as checker:
        for _ in range(3):
            checker.step()
    assert {key for key, value in system.lists().items() if value} == {"u", *others}
    assert system.differences() == []


def test_repair_waits_for_the_end_of_a_burst_but_not_for_ever(system, monkeypatch):
    monkeypatch.setattr(repair, "_BURST_RECORDS", 1)
    monkeypatch.setattr(repair, "_LONGEST_WAIT_SECONDS", 1e6)
    system.worker()
    system.send([click("u", "i")])
    system.await_lists({"u": 1})
    own, topic = system.records[0].headers(), system.topics.recommendations

    def step_after_a_burst(key):
        system.send([b"{}", b"{}"], topic, key=key, headers=own)
        checker.step()
        return system.lists()[key]

    with closing(OutputRepair(system.deployment)) as checker:
        checker.step()
        assert [step_after_a_burst("never committed") for _ in range(3)] == [{}, {}, {}]
        monkeypatch.setattr(repair, "_LONGEST_WAIT_SECONDS", 0)
        for _ in range(3):
            step_after_a_burst("another")
    assert system.lists()["never committed"] is None
