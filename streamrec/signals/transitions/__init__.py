"""Which items users tend to like after which."""
