"""Programs from conda-forge."""

import shutil
from pathlib import Path
from typing import IO

from streamrec.local.cache import cached
from streamrec.local.process import Command, run_to_end, script
from streamrec.progress import Progress, no_progress


def conda_environment(name: str, *specs: str, progress: Progress = no_progress) -> Path:
    """Install `specs`, such as "postgresql 18.*", unless cached. Returns a folder whose `bin` holds the programs."""

    def install(folder: Path, lock: IO[str]) -> None:
        def report(line: str) -> None:
            if line.startswith("done "):
                progress(stage, float(line.removeprefix("done ")))

        stage = f"Installing {name} (first run only)"
        progress(stage, 0)
        downloads = Path(f"{folder}.downloads")  # outlives an interrupted attempt
        # A process of its own can be interrupted, and can have a umask that lets Postgres's account read the files.
        command: Command = [*script("conda_installer.py"), folder, downloads, *specs]
        run_to_end(f"install {name} from conda-forge", command, lock, report, umask=0o22)
        shutil.rmtree(downloads)

    return cached(name, specs, install, progress)
