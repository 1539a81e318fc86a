"""Whether a service is alive, and whether it is doing its work."""

import time

_STUCK_SECONDS = 180


class Health:
    """A service's liveness and readiness, as its probes report them."""

    def __init__(self) -> None:
        self._last_beat = time.monotonic()
        self.not_ready: str | None = "starting"

    def beat(self, not_ready: str | None = None) -> None:
        """Note that the service's loop has turned, and why it is not ready, if it is not."""
        self._last_beat = time.monotonic()
        self.not_ready = not_ready

    @property
    def not_alive(self) -> str | None:
        """An outage is no reason to restart: the service retries. Only a loop that has stopped turning is."""
        silence = time.monotonic() - self._last_beat
        return f"stuck for {silence:.0f} s" if silence > _STUCK_SECONDS else None
