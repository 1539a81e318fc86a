"""The baselines that are no part of the production ranking."""
