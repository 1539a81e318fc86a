import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamrec.arrays.ragged import Ragged
from streamrec.history.entry import ENTRY, NEVER, SECOND, model_strengths
from streamrec.history.histories import Events, Histories
from streamrec.history.stored import from_stored, to_stored
from tests.planted import DISLIKE, LIKE, SKIP, START, events

logs = st.lists(
    st.tuples(
        st.integers(0, 1),
        st.sampled_from([0, 1, 2**31 - 1]),
        st.sampled_from([LIKE, LIKE, 10**11, 1, SKIP, -LIKE, DISLIKE]),
        st.sampled_from([START + step * SECOND // 2 for step in range(8)] + [3_000_000 * SECOND, 4 * 10**15]),
        st.sampled_from([0, 1, 2, 3, 4, 31, 200]),
    ),
    max_size=40,
)


def columns(log):
    return Events(*(np.array([event[at] for event in log], kind.dtype) for at, kind in enumerate(Events.empty())))


def by_definition(log):
    """One item's entry, from its events."""
    _, item, strengths, times, kinds = zip(*log, strict=True)
    kinds = [min(kind, 31) for kind in kinds]
    liked, disliked = (
        max((time for strength, time in zip(strengths, times, strict=True) if sign * strength > 0), default=NEVER)
        for sign in (1, -1)
    )
    latest = {kind: max(time // SECOND for time, k in zip(times, kinds, strict=True) if k == kind) for kind in kinds}
    recent = [*sorted(((second, kind) for kind, second in latest.items()), reverse=True), (0, 0), (0, 0)][:3]
    opinion = -1 if sum(strengths) < 0 or NEVER < disliked >= liked else np.sign(sum(strengths))
    moments = max(times), liked, disliked, min(times) // SECOND
    types = sum(1 << kind for kind in latest)
    return item[0], len(log), sum(strengths), *moments, types, *zip(*recent, strict=True), opinion


@given(logs, st.randoms(use_true_random=False))
def test_an_entry_is_its_definition_in_any_order_and_batching_and_through_storage(log, rng):
    expected = [by_definition([e for e in log if e[:2] == pair]) for pair in sorted({event[:2] for event in log})]
    rng.shuffle(log)
    histories, cut = Histories.empty(2), rng.randint(0, len(log))
    for batch in log[:cut], log[cut:]:
        histories = from_stored(to_stored(histories.merge(columns(batch))))
    assert histories.entries.tobytes() == np.array(expected, ENTRY).tobytes()


@given(logs, st.randoms(use_true_random=False))
def test_a_bots_dislikes_do_not_depend_on_when_it_became_one(log, rng):
    bots = np.array([True, False])
    whole = Histories.of(columns(log), 2).dislikes_only(bots)
    rng.shuffle(log)
    cut = rng.randint(0, len(log))
    early = from_stored(to_stored(Histories.of(columns(log[:cut]), 2).dislikes_only(bots)))
    assert early.merge(columns(log[cut:])).dislikes_only(bots).entries.tobytes() == whole.entries.tobytes()
    assert set(whole.row(0)["item"]) == {
        item for user, item, strength, _, kind in log if user == 0 and (strength < 0 or kind >= 31)
    }


@pytest.mark.parametrize(
    ("strengths", "times", "seen_by_the_model"),
    [
        ([LIKE] * 10 + [DISLIKE], range(11), -LIKE),
        ([LIKE] * 10 + [DISLIKE, SKIP], range(12), -LIKE),
        ([LIKE] * 10 + [DISLIKE, LIKE], range(12), 6 * LIKE),
        ([DISLIKE, LIKE], [0, 1], -4 * LIKE),
        ([10 * LIKE, DISLIKE], [0, 0], -LIKE),
        ([DISLIKE, 5 * LIKE], [0, 1], 0),
    ],
)
def test_what_counts_as_a_dislike(strengths, times, seen_by_the_model):
    entries = Histories.of(events(0, 0, START + np.array(times), strengths), 1).entries
    assert model_strengths(entries).tolist() == [seen_by_the_model]


def test_damaged_bytes_decode_to_something_of_bounded_size():
    rng = np.random.default_rng(0)
    blobs = Ragged.from_lengths(np.full(500, 60), rng.integers(256, size=30_000).astype(np.uint8))
    blobs.entries[blobs.starts[:-1]] = to_stored(Histories.empty(1)).entries[0]
    histories = from_stored(blobs)
    assert histories.lengths.max() <= 12 and histories.entries["item"].min() >= 0
