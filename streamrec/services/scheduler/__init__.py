"""The scheduler: retrains, the trend snapshot and output repair."""
