import numpy as np
import pytest

from streamrec.errors import StreamrecError
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.params import AlsParams
from tests.signals.als.random_logs import histories_of, random_factors, random_log


def test_arrays_give_back_the_same_model():
    factors, histories = random_factors(150, AlsParams(10, 3.5, 0.2, 0.5, "linear", 4, 7)), random_log()
    stored = {name: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape) for name, a in factors.arrays().items()}
    loaded = Factors.from_arrays(stored)
    assert loaded.als_params == factors.als_params
    assert np.array_equal(loaded.top(loaded.fold_in(histories), 20), factors.top(factors.fold_in(histories), 20))


def test_broken_arrays_are_refused():
    arrays = random_factors(5).arrays()
    for items, complaint in (arrays["items"] * np.nan, "not finite"), (arrays["items"][:4], "do not fit"):
        with pytest.raises(StreamrecError, match=complaint):
            Factors.from_arrays(arrays | {"items": items})


def test_rows_of_takes_any_key():
    assert random_factors(5).rows_of(np.array([[6, 7], [-1, 10**9]])).tolist() == [[2, -1], [-1, -1]]


def test_contributions_add_up_to_the_score():
    factors, user = random_factors(50), histories_of(0, [0, 3, 4, 6, 9], [1000, 0, 1000, -1000, 9000])
    weights = np.array([0.5, 1, 1, 1, 1], np.float32)
    parts = factors.contributions(user.row(0), factors.vectors(np.array([30, 33, 34])), weights)
    scores = factors.items[10:12] @ factors.fold_in(user, weights)[0]
    assert parts.sum(axis=1) == pytest.approx([*scores, 0], rel=1e-3)
    assert (parts[0] != 0).tolist() == [True, False, False, False, True]
