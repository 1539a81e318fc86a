"""Errors whose message is written for the person running streamrec."""


class StreamrecError(Exception):
    """A failure that one line explains. Commands print that line, and no traceback."""


class OutageError(StreamrecError):
    """A service that streamrec depends on did not answer. Trying again later may work."""
