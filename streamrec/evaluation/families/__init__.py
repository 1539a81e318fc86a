"""The model families that `compare` ranks."""
