"""Factors and scores from their definitions in float64, using a model's and a trend's numbers but not their code."""

import numpy as np


def solve(model, entries):
    """The x that minimises Σ c(p − x·y)² + λ‖x‖² over all items, with each had item's extra confidence aged."""
    factors, hyper, (half_life, floor) = model.factors, model.factors.hyper, model.recipe.recency
    liked_at = entries["last_seen"][entries["strength"] > 0]
    entries = entries[np.isin(entries["item"], factors.keys) & (entries["strength"] != 0)]
    later = (liked_at > entries["last_seen"][:, None]).sum(axis=1)
    weight = floor + (1 - floor) * 0.5 ** (later / half_life) * (later < 12 * half_life)
    confidence = 1 + hyper.alpha * np.log1p(np.abs(entries["strength"]) / 1000)
    every = factors.items.astype(np.float64)
    had = every[[np.flatnonzero(factors.keys == key)[0] for key in entries["item"]]]
    lhs = gram(model) + hyper.regularization * np.eye(every.shape[1]) + had.T * (weight * (confidence - 1)) @ had
    return np.linalg.solve(lhs, weight * confidence * (entries["strength"] > 0) @ had)


def gram(model):
    every = model.factors.items.astype(np.float64)
    return every.T @ every
