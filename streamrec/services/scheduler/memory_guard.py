"""Ending a trainer before it runs its container out of memory, where the kernel would kill the scheduler with it."""

import threading
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from streamrec import cgroups
from streamrec.services.runtime.logs import logger

# Several cores cannot fill the headroom between two readings.
_READ_SECONDS = 0.01
_LEAST_HEADROOM, _HEADROOM_SHARE = 128 << 20, 0.05


def guard_memory(trainer: BaseProcess) -> None:
    """Until the started process ends, SIGKILL it if its cgroup is nearly full.

    Does nothing where the kernel picks a single process to kill, since that is the largest: the trainer.
    """
    if found := cgroups.killed_together():
        threading.Thread(target=_watch, args=(trainer, *found), name="memory guard", daemon=True).start()


def _watch(trainer: BaseProcess, group: Path, limit: int) -> None:
    while not wait([trainer.sentinel], _READ_SECONDS):
        if (used := cgroups.memory_in_use(group)) > limit - max(_LEAST_HEADROOM, _HEADROOM_SHARE * limit):
            trainer.kill()
            logger.error("trainer_out_of_memory", used_bytes=used, limit_bytes=limit)
            return
