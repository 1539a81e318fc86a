"""Finding the programs that tests need and .ci/run installs."""

import os
import shutil
import sys
from pathlib import Path

import pytest


def program(*names):
    """The path of the first of `names` that is installed. Without any, the test fails under CI=true, and else skips."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(f"{names[0]} is not installed")
