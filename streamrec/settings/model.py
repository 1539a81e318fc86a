"""The iALS model and its index."""

from typing import Literal

from pydantic import Field

from streamrec.settings.section import Section


class ModelSettings(Section):
    factors: int = Field(64, ge=1, le=1024)
    """Length of each user's and item's factor."""

    alpha: float | None = Field(None, ge=1e-6, le=1e6)
    """Confidence is 1 + alpha × f(strength). Tuned unless set."""

    regularization: float | None = Field(None, ge=1e-9, le=1e9)
    """λ. Tuned unless set."""

    frequency_scaling: float = Field(0.0, ge=0, le=1)
    """ν: a row with n of N entries is regularised by λ(n + N/α)^ν."""

    confidence: Literal["log", "linear"] = "log"
    """f: `log1p` of the strength, or the strength itself."""

    sweeps: int = Field(10, ge=1)
    """Passes over users and items in one fit."""

    seed: int = Field(0, ge=0)
    """The same log and seed give the same model."""

    retrieval: Literal["auto", "exact", "index"] = "auto"
    """What finds the best items. `auto` takes the faster of the exact scan and the index at recall ≥ 0.99."""

    cluster_address: str | None = Field(None, min_length=1)
    """A Dask scheduler, such as `tcp://dask:8786`. Full fits then run on its workers. Needs the `dask` extra."""
