"""What every benchmark shares. Run one with `make bench B=NAME DATA=FOLDER`."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def data_file(name: str) -> Path:
    path = Path(os.environ.get("BENCH_DATA", ""), f"{name}.parquet")
    if not path.exists():
        sys.exit(f"{path} not found; set DATA to the folder described in docs/benchmarks.md")
    return path


def finish(name: str, figures: str, missed: list[str]) -> NoReturn:
    """Print the closing line, and fail if a required target was missed."""
    print(f"{name}: {figures}" + (f"; MISSED {', '.join(missed)}" if missed else ""))
    sys.exit(bool(missed))
