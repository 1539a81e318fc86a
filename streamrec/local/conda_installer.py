"""Install packages from conda-forge, printing `done FRACTION` on the way.

Usage: conda_installer.py FOLDER DOWNLOADS SPEC...
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler
from rattler.install import InstallerReporter


class BytesDownloaded(InstallerReporter):
    def __init__(self, total: int) -> None:
        self._total = total
        self._received: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        # One write, since several threads report.
        os.write(sys.stdout.fileno(), f"done {min(1, sum(self._received.values()) / self._total):.3f}\n".encode())


async def install(folder: Path, downloads: Path, specs: list[str]) -> None:
    gateway = rattler.Gateway(cache_dir=downloads / "index")
    records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=rattler.VirtualPackage.detect())
    total = sum(record.size or 1 for record in records)
    reporter = BytesDownloaded(total)  # type: ignore[abstract]  # hooks are optional
    await rattler.install(records, folder, downloads / "packages", show_progress=False, reporter=reporter)


if __name__ == "__main__":
    try:
        asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:  # rattler's errors share no base class
        print("error:", *str(error).split(), flush=True)
        os._exit(1)
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
