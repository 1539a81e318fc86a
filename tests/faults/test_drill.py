import pytest

from tests.faults import drill, plan


@pytest.mark.timeout(1200)
def test_each_kind_of_fault_once_loses_and_doubles_nothing(tmp_path):
    result = drill.run(tmp_path, plan.rounds(0, seed=0), events=30_000)
    assert result.wrong == dict.fromkeys(result.wrong, 0)
    assert result.injected == dict.fromkeys(plan.FAULTS, 1)
    assert result.pauses.keys() == plan.FAILOVERS.keys()
    assert result.events >= 30_000
