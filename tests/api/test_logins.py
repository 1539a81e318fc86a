import polars as pl
import pytest
from polars.testing import assert_frame_equal

from streamrec.api import StreamrecError
from streamrec.events.links import OF_TAKEN_DEVICE
from tests.api.test_recommender import CLICKS, LATER, train
from tests.logs import alias, click


def frame(*records):
    return pl.DataFrame(records, infer_schema_length=None)


def test_training_follows_aliases():
    split = [event | {"user_id": f"{event['user_id']}-phone"} if n % 2 else event for n, event in enumerate(CLICKS)]
    aliases = [alias(f"u{user}", f"u{user}-phone") for user in range(40)]
    whole, merged = train(), train(frame(*split, *CLICKS[:50], *aliases))
    assert merged.report["users"] == 40
    assert_frame_equal(merged.recommend("u1-phone"), whole.recommend("u1"))


def test_a_later_alias_merges_what_was_added_before_it():
    events = [click("ana", f"i{n}", timestamp=LATER + n, event_id=n) for n in range(5)]
    from_phone = [event | {"user_id": "phone"} for event in events]
    whole, merged = train(), train()
    whole.add(frame(*events[:4]))
    merged.add(frame(*events[:2], *from_phone[1:4]))
    with pytest.raises(StreamrecError, match="item_id is missing"):
        merged.add(frame(alias("ben", "phone"), *[{"user_id": "ben"}] * 2))
    assert merged.add(frame(alias("ana", "phone"), alias("ben", "phone"))) == 0
    assert merged.outcomes == {"aliases": 1, OF_TAKEN_DEVICE: 1}
    assert whole.add(frame(*events)) == merged.add(frame(*from_phone)) == 1
    for _ in range(2):
        for user in "ana", "phone":
            assert_frame_equal(merged.recommend(user), whole.recommend("ana"), abs_tol=1e-4)
        assert_frame_equal(merged.recommend(), whole.recommend(), abs_tol=1e-4)
        whole.retrain(force=True)
        merged.retrain(force=True)
    assert merged.report["users"] == 41
