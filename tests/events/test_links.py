from collections import Counter

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from streamrec.events.links import Links

ids = st.sampled_from("abcdef")


@given(st.lists(st.tuples(ids, ids)))
def test_no_aliases_make_a_chain_change_a_link_or_pass_the_limit(aliases):
    links = Links(most_devices=2)
    for device, account in aliases:
        before = dict(links.accounts)
        dropped = links.add(device, account)
        assert links.accounts == (before if dropped else before | {device: account})
        assert before.items() <= links.accounts.items()
    assert links.accounts.keys().isdisjoint(links.accounts.values())
    assert max(Counter(links.accounts.values()).values(), default=0) <= 2
    assert all(links.add(*alias) for alias in aliases), "a replay linked something"


def test_events_go_to_the_first_account_of_their_device():
    aliases = pl.DataFrame({"user_id": ["ana", "ben", "ben"], "previous_id": ["shared", "shared", "ana"]})
    events = pl.DataFrame({"user_id": ["shared", "ana", "ben", "guest"]})
    links = Links(most_devices=10)
    assert links.add_all(aliases).total() == 2
    assert links.under_accounts(events)["user_id"].to_list() == ["ana", "ana", "ben", "guest"]
