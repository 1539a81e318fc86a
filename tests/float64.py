"""Factors and scores from their definitions in float64, using a model's and a trend's numbers but not their code."""

from functools import lru_cache

import numpy as np

from streamrec.history.entry import NEVER
from streamrec.signals.transitions.counts import Transitions


def opinions(entries):
    """1 for a like, -1 for a dislike and 0 for neither, as docs/glossary.md defines them."""
    last_word = (entries["last_disliked"] > NEVER) & (entries["last_disliked"] >= entries["last_liked"])
    return np.where(last_word, -1, np.sign(entries["strength"]))


def strengths(trend):
    """The three trend signals of every item."""
    fast, slow, ever = np.maximum(2 ** trend.log_counts.astype(np.float64) - 1, 0)
    popular = ever + 0.001 * (trend.log_counts[2] > -1)
    slow += max(min(0.05 * popular.max(), 24) - slow.max(), 0.001) * popular / popular.max()
    fast += max(min(0.05 * slow.max(), 24) - fast.max(), 0.001) * slow / slow.max()
    return np.array([each / each.max() for each in (fast, slow, popular)])


def solve(model, entries):
    """The x that minimises Σ c(p − x·y)² + λ‖x‖² over all items, with each had item's extra confidence aged."""
    factors, als_params, (half_life, floor) = model.factors, model.factors.als_params, model.params.recency
    opinion, strength = opinions(entries), entries["strength"]
    counts = np.isin(entries["item"], factors.keys) & (opinion != 0)
    since = np.where(opinion > 0, entries["last_liked"], entries["last_disliked"])
    later = (since[opinion > 0] > since[counts, None]).sum(axis=1)
    entries, strength = entries[counts], np.where(opinion * strength > 0, strength, 1000 * opinion)[counts]
    weight = floor + (1 - floor) * 0.5 ** (later / half_life) * (later < 12 * half_life)
    confidence = 1 + als_params.alpha * np.log1p(np.abs(strength) / 1000)
    every, gram = widened(model)
    had = every[[np.flatnonzero(factors.keys == key)[0] for key in entries["item"]]]
    lhs = gram + als_params.regularization * np.eye(len(gram)) + had.T * (weight * (confidence - 1)) @ had
    return np.linalg.solve(lhs, weight * confidence * (strength > 0) @ had)


@lru_cache(1)
def widened(model):
    every = model.factors.items.astype(np.float64)
    return every, every.T @ every


def plain_scores(model, entries):
    """By item key; -inf for an item that the model lacks."""
    scores = np.full(model.factors.keys.max() + 1, -np.inf)
    scores[model.factors.keys] = widened(model)[0] @ solve(model, entries)
    return scores


def votes(trend, name, latest):
    """By item key, the signal of one table of transitions, for these likes, the latest first."""
    table, signal = Transitions(**trend.counted[name]), np.zeros(trend.log_counts.shape[1])
    for step, (item, most) in enumerate(zip(latest, [50, 30, 20, 15, 10, 10, 5, 5, 5, 5], strict=False), 1):
        pairs = np.arange(*table.starts[item : item + 2])[:most]
        pairs = pairs[2 ** trend.log_counts[2, table.items[pairs]] > 1.5]
        signal[table.items[pairs]] += 0.5 * step**-1.5 * table.shares[pairs] * table.support[item]
    return signal


def network_scores(network, items, user):
    """For one user's inputs, and `items` of (inputs, candidates)."""
    alone = network.bias + user.astype(np.float64).clip(*network.user_range) @ network.user_weights
    hidden = np.maximum(alone + items.T.astype(np.float64) @ network.item_weights, 0) - np.maximum(alone, 0)
    return network.linear @ items.astype(np.float64) + hidden @ network.output


def blended_scores(model, trend, entries, suggested):
    """By item key, as docs/ranking.md defines them; -inf for an item that is no candidate.

    `suggested` holds fold-in's own candidates.
    """
    size = trend.log_counts.shape[1]
    fold_in, new = np.zeros(size), np.ones(size)
    fold_in[model.factors.keys] = plain_scores(model, entries)[model.factors.keys].clip(0)
    new[model.factors.keys] = 0
    counts = strengths(trend)
    by_trend = np.argsort(-counts[0], kind="stable")

    liked = np.sort(entries[opinions(entries) > 0], order=["last_liked", "item"])["item"][::-1]
    followers = votes(trend, "followers", liked)
    predecessors = votes(trend, "predecessors", liked[:3]) * model.params.uses("predecessors")

    trending = by_trend[~np.isin(by_trend, entries["item"]) & (predecessors[by_trend] == 0)][:40]
    candidates = np.setdiff1d([*trending, *suggested, *np.flatnonzero(followers + predecessors)], entries["item"])
    fold_in, unused = fold_in / (fold_in[candidates].max() or 1), np.zeros((2, size))  # no repeats, and no catalogue
    signals = np.vstack([fold_in, followers, counts, new, unused, predecessors])[:, candidates]
    away = entries["last_seen"].max() <= trend.as_of - 30 * 60e6
    weights, softness = np.array(model.params.away if away else model.params.present)
    scores = np.full(size, -np.inf)
    scores[candidates] = weights @ np.log1p(signals / softness[:, None])
    return scores
