"""The settings that one model was fitted with."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class AlsParams:
    """The hyperparameters of iALS; `[model]` in docs/settings.md describes each."""

    factors: int = 64
    alpha: float = 10.0
    regularization: float = 10.0
    frequency_scaling: float = 0.0
    confidence: Literal["log", "linear"] = "log"
    sweeps: int = 10
    seed: int = 0

    def ridge(self, entries: Any, columns: int) -> Any:
        """λ(n + N/α)^ν for rows with n `entries` of N `columns` (Rendle et al. 2021)."""
        return self.regularization * (entries + columns / self.alpha) ** self.frequency_scaling
