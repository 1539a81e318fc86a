"""The limits that a container or a systemd unit puts on this process."""

import math
from pathlib import Path

_MOUNTS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def cpu_quota() -> float:
    """The tightest CPU quota in cores, under cgroup v2 or v1. Infinite where there is none."""
    limits = [_words(group / "cpu.max") for group in _groups("")]
    limits += [_words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us") for group in _groups("cpu")]
    quotas = (int(quota) / int(period) for quota, period in filter(None, limits) if quota.isdigit())  # or "max", or -1
    return min(quotas, default=math.inf)


def killed_together() -> tuple[Path, int] | None:
    """The cgroup whose processes, this one included, all die when it runs out of memory, and its limit in bytes."""
    for group in _groups(""):
        if _words(group / "memory.oom.group") == ["1"] and (limit := "".join(_words(group / "memory.max"))).isdigit():
            return group, int(limit)
    return None


def memory_in_use(group: Path) -> int:
    """The bytes of a v2 cgroup that the kernel cannot free by dropping cached files."""
    words = _words(group / "memory.stat")
    counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    return sum(counts.get(name, 0) for name in ("anon", "shmem", "pagetables", "slab_unreclaimable", "sock"))


def _groups(controller: str) -> list[Path]:
    """The folders of this process's cgroup and its ancestors. The controller of v2 has no name.

    Some may not exist: a container often has its own cgroup mounted as the root, yet is told the host's path.
    """
    for line in _words(_MEMBERSHIP):
        controllers, _, path = line.partition(":")[2].partition(":")
        if path and controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            return [_MOUNTS / controller / folder for folder in (own, *own.parents)]
    return []


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
