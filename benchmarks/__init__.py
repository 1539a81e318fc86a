"""What every benchmark shares. Run one with `make bench B=NAME DATA=FOLDER`."""

import math
import os
import sys
from pathlib import Path
from typing import NoReturn


def data_file(name: str) -> Path:
    path = Path(os.environ.get("BENCH_DATA", ""), f"{name}.parquet")
    if not path.exists():
        sys.exit(f"{path} not found; set DATA to the folder described in docs/benchmarks.md")
    return path


def ratio_text(ratio: float) -> str:
    """Rounded down, so that a miss never reads as the target."""
    return f"{math.floor(ratio * 100) / 100:.2f}"


def finish(name: str, figures: str, missed: list[str]) -> NoReturn:
    """Print the closing line, and fail if a required target was missed."""
    print(f"{name}: {figures}" + (f"; MISSED {', '.join(missed)}" if missed else ""))
    sys.exit(bool(missed))
