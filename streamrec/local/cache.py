"""Where downloaded programs are kept, and how each is installed exactly once."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from streamrec.errors import StreamrecError
from streamrec.progress import Progress


def cache_folder() -> Path:
    if os.geteuid() == 0:
        # Postgres refuses to run as root, and the account that it gets instead cannot enter root's home.
        return Path("/var/cache/streamrec")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "streamrec").absolute()


def cached(name: str, params: Sequence[str], install: Callable[[Path, IO[str]], None], progress: Progress) -> Path:
    """Return the cache folder for `name` and `params`, calling `install(folder, lock)` first if it is not complete.

    Installed programs remember their path, so they are built in place, and a marker file says that they are whole.
    """
    digest = hashlib.sha256("\n".join(params).encode()).hexdigest()[:8]
    folder = cache_folder() / f"{name}-{digest}"
    complete = folder / ".complete"
    if complete.exists():
        return folder
    try:
        if not folder.parent.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            folder.parent.chmod(0o755)
        with Path(f"{folder}.lock").open("w") as lock:
            if not try_lock(lock):
                progress(f"Waiting for another process to install {name}", 0)
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                if folder.exists():
                    shutil.rmtree(folder)
                install(folder, lock)
                complete.touch()
    except OSError as error:
        raise StreamrecError(f"could not install {name}: {error}") from None
    return folder


def try_lock(file: IO[str]) -> bool:
    """Lock `file` unless another process has. The lock lasts until every process that has it open closes it or dies."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
