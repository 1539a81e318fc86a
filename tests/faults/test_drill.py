from tests.faults import drill


def test_each_kind_of_fault_once_loses_and_doubles_nothing(tmp_path):
    injected, sent, wrong = drill.run(tmp_path, seed=0, faults=0, events=30_000)
    assert injected.keys() == drill.FAULTS.keys()
    assert sent >= 30_000
    assert wrong == dict.fromkeys(wrong, 0)
