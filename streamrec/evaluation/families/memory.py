"""How much more memory this process may take."""

import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

# For cgroup v2 and v1: the folder under the mount, the limit's file, and memory.stat's name for unreclaimable pages.
_CGROUPS = {"": ("", "memory.max", "anon"), "memory": ("memory", "memory.limit_in_bytes", "total_rss")}


def available_bytes() -> int:
    """Return the least of the machine's free memory, the room left in a container, and that under `ulimit -v`."""
    room = [psutil.virtual_memory().available, *cgroup_room(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        room.append(address_space - psutil.Process().memory_info().vms)
    return max(min(room), 0)


def cgroup_room(membership: Path, mount: Path) -> Iterator[int]:
    """Yield the bytes left under the limit of this process's cgroup, and of each cgroup above it."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        subfolder, limit_name, used_name = _CGROUPS[controller]
        group = Path(path.lstrip("/"))
        for folder in (mount / subfolder / level for level in (group, *group.parents)):
            if (folder / limit_name).exists() and (limit := (folder / limit_name).read_text().strip()) != "max":
                statistics = folder / "memory.stat"
                used = dict(map(str.split, statistics.read_text().splitlines())) if statistics.exists() else {}
                yield int(limit) - int(used.get(used_name, 0))
