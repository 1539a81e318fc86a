import numpy as np
import pytest

from streamrec.errors import StreamrecError
from streamrec.settings import Settings, load_settings
from streamrec.settings.slots import differing_settings

USERS = [f"user-{n}" for n in range(20_000)]
VARIANTS = {"control": {}, "capped": {"max_per": {"category": 1}}, "holdout": {"ranker": "trending"}}
SHARES = {"control": 45, "capped": 45, "holdout": 10}


def settings(name="variety", tables=None, **keys):
    experiment = {"variants": VARIANTS, "shares": SHARES} | keys
    return Settings.model_validate({"experiments": {name: experiment}} | (tables or {}))


def experiment(*arguments, **keys):
    return settings(*arguments, **keys).experiment(keys.get("slot", "default"))


def test_users_split_by_shares_and_independently_of_other_experiments():
    one, other = experiment().assign(USERS), experiment("other").assign(USERS)
    shares = np.array([0.45, 0.45, 0.1])
    assert np.bincount(one * 3 + other) / len(USERS) == pytest.approx(np.outer(shares, shares).ravel(), abs=0.01)
    assert set(experiment(shares=SHARES | {"control": 0, "holdout": 0}).variants_of(USERS)) == {"capped"}


def test_no_release_may_move_a_user_or_restart_an_experiment():
    assert "".join(map(str, experiment().assign([*USERS[:30], "名前"]))) == "0122020020100011011011211010011"
    assert experiment().fingerprint == "27d643444a675034"


def test_the_fingerprint_follows_the_meaning_and_not_the_spelling():
    same = experiment(variants=dict(reversed(VARIANTS.items())), shares={v: n / 5 for v, n in SHARES.items()})
    assert same == experiment()
    changes = [{"goal": "revenue"}, {"shares": {}}, {"variants": VARIANTS | {"control": {"list_length": 20}}}]
    assert len({experiment(**change).fingerprint for change in [{}, *changes]}) == 4
    assert differing_settings(settings().list_settings, settings(goal="like").list_settings) == ["experiments.variety"]


def test_a_variant_replaces_the_slots_keys_and_keeps_the_tests_of_ranking():
    tables = {"ranking": {"where": {"adult": False}}, "slots": {"deals": {"where": {"sale": True}, "list_length": 8}}}
    variants = {"control": {}, "own": {"where": {"brand": "Own"}, "allow_repeats": True}}
    control, own = experiment("e", tables, slot="deals", variants=variants, shares={}).rules
    assert [name for name, _ in control.tests] == ["sale", "adult"]
    assert ([name for name, _ in own.tests], own.list_length, own.allow_repeats) == (["brand", "adult"], 8, True)


TWO = "variants = { a = {}, b = {} }\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "experiments.e.variants: Field required"),
        ("variants = { a = {} }", "2 to 20 variants"),
        ('variants = { a = {}, "b c" = {} }', "unlike 'b c'"),
        ("variants = { a = {}, b = { push = true } }", "unknown setting experiments.e.variants.b.push"),
        ('variants = { a = {}, b = { ranker = "best" } }', "experiments.e.variants.b.ranker"),
        ('variants = { a = {}, b = { consumed_by = "buy" } }', "names buy, which has no weight"),
        (TWO + 'slot = "deals"', "slot is deals, but the slots are default"),
        (TWO + "shares = { a = 1, c = 1 }", "shares names c"),
        (TWO + "shares = { a = 1 }", "leaves out the variant b"),
        (TWO + "shares = { a = 0, b = 0 }", "every share is 0"),
        (TWO + "shares = { a = -1, b = 2 }", "experiments.e.shares.a"),
        (TWO + 'goal = "hits"', "goal is hits; leave it out, or use revenue, click"),
        (TWO + 'goal = "dislike"', "goal is dislike"),
        (TWO + "[experiments.f]\n" + TWO, "the slot default has the experiments e and f"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, words):
    (tmp_path / "settings.toml").write_text("[experiments.e]\n" + text)
    with pytest.raises(StreamrecError, match=words):
        load_settings(tmp_path / "settings.toml")
