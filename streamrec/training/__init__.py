"""Making a model from a log: holdout, tuning, fit and release check."""
