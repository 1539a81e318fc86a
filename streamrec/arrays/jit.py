"""Compiling kernels, and running them on the cores this process may use."""

import hashlib
import math
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numba

from streamrec.cgroups import cpu_quota

# Lets sums be vectorised, without fastmath's assumption that NaN never occurs.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}
_POOL_THREAD = "kernel"
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from streamrec([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a serial loop that releases the GIL, and cache its machine code on disk."""
    options: dict[str, Any] = {"nogil": True, "fastmath": _REORDER, "error_model": "numpy"}
    try:
        # numba checks only the kernel's own file, but compiles in the callees, constants and dtypes of others.
        # It names cache files after the function, so those of other source are never even opened.
        function.__qualname__ += f"_{_source_digest(Path(function.__code__.co_filename))}"
        return numba.njit(cache=True, **options)(function)
    except OSError, RuntimeError:  # there is no source file, or no cache folder is writable
        return numba.njit(**options)(function)


@cache
def _source_digest(module: Path) -> str:
    """A hash of a module's source, and that of every module of this package that it imports, however indirectly."""
    files = [module]
    for file in files:
        files += [path for path in _imported_by(file) if path not in files]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]


@cache
def _imported_by(module: Path) -> list[Path]:
    paths: list[Path] = []
    for source, names in _IMPORT.findall(module.read_text("utf-8")):
        base = _PACKAGE.joinpath(*source.split("."))
        for target in base, *(base / name for name in re.findall(r"\w+", names)):
            paths += [target.with_suffix(".py"), target / "__init__.py"]
    return list(filter(Path.is_file, paths))


@cache
def allowed_cores() -> int:
    """Cores by affinity, capped by a container's quota."""
    return math.ceil(min(numba.config.NUMBA_NUM_THREADS, cpu_quota()))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(allowed_cores(), thread_name_prefix=_POOL_THREAD)


def in_chunks(work: Callable[[int, int], object], rows: int, chunk: int) -> None:
    """Call `work(start, stop)` over all rows, on every core when there is more than one chunk."""
    # A task that waited for further tasks could wait for ever, since they need its thread.
    if rows <= chunk or threading.current_thread().name.startswith(_POOL_THREAD):
        work(0, rows)
    else:
        list(_pool().map(lambda start: work(start, min(start + chunk, rows)), range(0, rows, chunk)))
