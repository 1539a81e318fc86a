"""Errors whose message is written for the person running streamrec."""


class StreamrecError(Exception):
    """A failure that one line explains. Commands print that line, and no traceback."""

    def __init__(self, *args: object, exit_code: int = 1) -> None:
        super().__init__(*args)
        self.exit_code = exit_code


class OutageError(StreamrecError):
    """A service that streamrec depends on did not answer. Trying again later may work."""


class NotFoundError(StreamrecError):
    """What was asked about does not exist."""


class BadRequestError(StreamrecError):
    """An argument of a request cannot be used."""
