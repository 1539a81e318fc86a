"""Compiling kernels, and running them on the cores this process may use."""

import hashlib
import math
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numba

# Lets sums be vectorised, without fastmath's assumption that NaN never occurs.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from streamrec([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a serial loop that releases the GIL, and cache its machine code on disk."""
    options: dict[str, Any] = {"nogil": True, "fastmath": _REORDER, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no cache folder is writable
        return numba.njit(**options)(function)
    # numba looks only at the kernel's own file, but compiles in the callees, constants and dtypes of others.
    compiled._cache._cache_file._source_stamp = _source_digest(Path(function.__code__.co_filename))
    return compiled


@cache
def _source_digest(module: Path) -> bytes:
    """A hash of a module's source, and that of every module of this package that it imports, however indirectly."""
    files = [module]
    for file in files:
        files += [path for path in _imported_by(file) if path not in files]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()


@cache
def _imported_by(module: Path) -> list[Path]:
    paths: list[Path] = []
    for source, names in _IMPORT.findall(module.read_text("utf-8")):
        base = _PACKAGE.joinpath(*source.split("."))
        paths += [base.with_suffix(".py"), *(base / f"{name}.py" for name in re.findall(r"\w+", names))]
    return list(filter(Path.is_file, paths))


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
