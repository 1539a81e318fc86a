"""The signal that docs/architecture.md adds from outside the package, on a real deployment."""

import re
from pathlib import Path

import pytest

from streamrec.errors import StreamrecError
from streamrec.services.admin.versions import list_models, rollback
from streamrec.services.queries.lists import recommend
from streamrec.services.runtime.snapshot import SnapshotLoader
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.registry import SIGNALS
from tests.logs import START, click, counts, item_ids

PAGE = Path(__file__).parents[2] / "docs/architecture.md"


@pytest.fixture
def sequel():
    before = list(SIGNALS)
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1], {})
    yield
    SIGNALS[:] = before


def test_one_class_is_tuned_stored_served_and_explained(system, sequel):
    # Each user reads every third volume of a series of their own, which no other signal can foresee.
    events = [
        click(f"u{user}", f"v{40 * user + 3 * step:05}", timestamp=START + 86_400 * step + user)
        for user in range(300)
        for step in range(8)
    ]
    system.load([{"item_id": f"v{number:05}", "title": "A volume"} for number in range(12_000)])
    system.load(events)
    version = system.train()
    report = list_models(system.deployment)[0].report
    assert report["settings"]["away"]["weights"]["sequel"] > 0
    assert report["scores"]["candidate"] > 0.95

    snapshot = SnapshotLoader(system.deployment.database).current
    assert snapshot.model.fitted["sequel"]["step"] == 3

    system.worker()
    system.send(live := [click("u7", "v00304")])
    assert item_ids(system.await_lists(counts(events, live), version)["u7"])[0] == "v00307"
    assert system.differences() == []

    first = recommend(system.deployment, snapshot, "u7", reasons=True).items[0]
    assert sum(first.reasons.signals.values()) == pytest.approx(first.score, rel=1e-4)
    assert first.reasons.signals["sequel"] > 0
    assert first.reasons.because[0].item_id == "v00304"

    assert RankingSettings(weights={"sequel": 1}).weights == {"sequel": 1}
    SIGNALS.pop()
    with pytest.raises(StreamrecError, match="the signal sequel, which this streamrec does not have"):
        rollback(system.deployment, version)
    with pytest.raises(ValueError, match="sequel is not one of the signals"):
        RankingSettings(weights={"sequel": 1})
