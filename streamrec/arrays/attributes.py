"""An object's numbers and arrays as a mapping that `pack` takes, and back into a new object of the same kind."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_NUMBER = int | float | np.generic


def attributes_of(value: Any) -> Any:
    """Takes arrays and numbers, and tuples, dicts and objects of those. Functions are left out."""
    if isinstance(value, np.ndarray | _NUMBER):
        return value
    return {name: attributes_of(part) for name, part in _parts(value).items()}


def restored(new: Any, stored: Any) -> Any:
    """`new`, with the values that `attributes_of` took from an object that was made the same way."""
    if isinstance(
        new, np.ndarray
    ):  # a stored record type has lost its mark of alignment, and would be compiled for anew
        return stored.view(new.dtype) if new.dtype.names else stored
    if isinstance(new, _NUMBER):
        return stored.item()
    parts = {name: restored(part, stored.get(name, {})) for name, part in _parts(new).items()}
    if isinstance(new, tuple):
        return getattr(new, "_make", tuple)(parts.values())
    (new if isinstance(new, dict) else vars(new)).update(parts)
    return new


def _parts(value: Any) -> Mapping[str, Any]:
    if isinstance(value, tuple):
        return {str(place): part for place, part in enumerate(value)}
    if not isinstance(value, dict) and not hasattr(value, "__dict__"):
        raise TypeError(f"a {type(value).__name__} cannot be stored: hold only arrays, numbers, tuples and objects")
    return {
        name: part for name, part in (value if isinstance(value, dict) else vars(value)).items() if not callable(part)
    }
