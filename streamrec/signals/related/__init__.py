"""Evidence of how items relate to each other, for `similar` and `together`."""
