from contextlib import closing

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
    with closing(OutputRepair(system.deployment)) as repair:
        for _ in range(3):
            repair.step()
    assert {key for key, value in system.lists().items() if value} == {"u", *others}
    assert system.differences() == []
