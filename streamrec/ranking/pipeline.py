"""The one way from histories to lists: eligible items, candidates, features, scores, and arranging."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import in_chunks
from streamrec.history.histories import Histories
from streamrec.ranking.arrange import Scored
from streamrec.ranking.eligibility import Context, Eligibility
from streamrec.ranking.fill import Filler, Undescribed
from streamrec.ranking.model import Model
from streamrec.ranking.orders import Orders
from streamrec.ranking.rules import NO_KEYS, Rules
from streamrec.ranking.stages import Stages, key_count
from streamrec.signals.snapshot import NO_TREND, Trend

_USERS_PER_TASK = 500


class Lists(NamedTuple):
    """One list for each user of a batch."""

    items: NDArray[np.int32]  # (users, k) item keys, best first, padded with -1
    scores: NDArray[np.float32]  # (users, k)
    lengths: NDArray[np.int32]
    personal: NDArray[np.bool_]  # whether the user's history shaped the ranking
    factors: NDArray[np.float32]  # (users, d), with d = 0 without a model
    incomplete: NDArray[np.bool_]  # whether the model and the trend had too few items for it, and may gain more


def rank(
    histories: Histories,
    model: Model | None,
    trend: Trend | None,
    rules: Rules,
    context: Context = Context(),  # noqa: B008 (immutable)
    undescribed: Undescribed | None = None,
    user_factors: NDArray[np.float32] | None = None,
) -> Lists:
    """Each user's list. Pure and thread-safe, and a list does not depend on who else is in the batch.

    `undescribed` is called only when all else leaves a list short. `user_factors` may come from another slot's lists.
    """
    if model is None:
        return arranged(histories, None, trend, rules, context, None, undescribed)
    user_factors = model.fold_in(histories) if user_factors is None else user_factors
    if rules.slot.ranker == "trending":
        lists = arranged(histories, model, trend, rules, context, None, undescribed)
    else:
        stages = Stages(histories, model, trend or NO_TREND, rules, context, user_factors)
        lists = arranged(histories, model, trend, rules, context, stages.scored, undescribed, stages.eligibility)
    return lists._replace(factors=user_factors)


def arranged(
    histories: Histories,
    model: Model | None,
    trend: Trend | None,
    rules: Rules,
    context: Context,
    score: Callable[[int, int], Scored] | None,
    undescribed: Undescribed | None = None,
    eligibility: Eligibility | None = None,
) -> Lists:
    """Lists that keep the rules, from `score(start, stop)`, which gives the eligible candidates of those users."""
    trend, users, k = trend or NO_TREND, len(histories), rules.slot.list_length
    eligibility = eligibility or Eligibility.of(histories, rules, context, key_count(model, trend, rules))
    orders = Orders(rules, model, trend, int(np.max(context.now, initial=0)))
    items, scores = np.empty((users, k), np.int32), np.empty((users, k), np.float32)
    personal, incomplete = np.empty(users, np.bool_), np.empty(users, np.bool_)

    def work(start: int, stop: int) -> None:
        found = score(start, stop) if score else Scored(np.zeros(stop - start + 1, "i8"), NO_KEYS, np.empty(0, "f4"))
        filler = Filler(found, eligibility.between(start, stop), rules, orders)
        filler.fill(undescribed)
        items[start:stop], scores[start:stop] = filler.lists[:2]
        personal[start:stop], incomplete[start:stop] = np.diff(found.starts) > 0, filler.incomplete

    in_chunks(work, users, _USERS_PER_TASK)
    lengths = np.count_nonzero(items >= 0, axis=1).astype(np.int32)
    if eligibility.only is not None and context.only is None:
        personal |= lengths > 0  # all of it comes from the user's history
    return Lists(items, scores, lengths, personal, np.empty((users, 0), np.float32), incomplete)
