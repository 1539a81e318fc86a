"""How long work reports on itself."""

from collections.abc import Callable

Progress = Callable[[str, float], None]  # the stage, and the fraction of it that is done


def no_progress(stage: str, fraction: float) -> None:
    pass
