"""Compiling kernels, and running them on the cores this process may use."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numba

# Lets sums be vectorised, without fastmath's assumption that NaN never occurs.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a serial loop that releases the GIL. The cache misses edits to a callee in another file."""
    options: dict[str, Any] = {"nogil": True, "fastmath": _REORDER, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no cache folder is writable
        return numba.njit(**options)(function)


@cache
def allowed_cores() -> int:
    """Cores by affinity, capped by a container's quota."""
    cores = numba.config.NUMBA_NUM_THREADS
    limit = Path("/sys/fs/cgroup/cpu.max")
    if os.access(limit, os.R_OK):
        quota, period = limit.read_text().split()
        if quota != "max":
            return min(cores, math.ceil(int(quota) / int(period)))
    return cores


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(allowed_cores(), thread_name_prefix="kernel")


def in_chunks(work: Callable[[int, int], object], rows: int, chunk: int) -> None:
    """Call `work(start, stop)` over all rows, on every core when there is more than one chunk. Not to be nested."""
    if rows <= chunk:
        work(0, rows)
    else:
        list(_pool().map(lambda start: work(start, min(start + chunk, rows)), range(0, rows, chunk)))
