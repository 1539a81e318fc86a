import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import streamrec
from streamrec import cgroups

CALLER = """
from streamrec.arrays.jit import kernel
from streamrec.callee import step

@kernel
def answer(pair):
    return step() + pair.first
"""
CALLEE = """
from streamrec.arrays.jit import kernel
from streamrec.constants import VALUE

@kernel
def step():
    return VALUE
"""
CONSTANTS = """
from collections import namedtuple

VALUE = {value}
{name} = namedtuple("{name}", "first second")
"""
PROGRAM = """
from streamrec.caller import answer
from streamrec.constants import {name}

print(answer({name}(10, 20)), answer.compiled.stats.cache_hits.total())
"""


@pytest.fixture
def answer_and_cache_hits(tmp_path):
    """Install a small package over its last version, with one cache folder for all, and run its kernel."""
    package = tmp_path / "streamrec"
    shutil.copytree(Path(streamrec.__file__).with_name("arrays"), package / "arrays")
    shutil.copy(cgroups.__file__, package)
    (package / "constants").mkdir()

    def run(value, name="Pair"):
        constants = CONSTANTS.format(value=value, name=name)
        for module, text in {
            "__init__": "",
            "caller": CALLER,
            "callee": CALLEE,
            "constants/__init__": constants,
        }.items():
            (package / f"{module}.py").write_text(text)
            os.utime(package / f"{module}.py", (0, 0))  # as in a reproducible image
        command = [sys.executable, "-B", "-c", PROGRAM.format(name=name)]
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).strip()

    return run


def test_cached_code_is_reused_until_a_module_that_it_depends_on_changes(answer_and_cache_hits):
    assert [answer_and_cache_hits(value) for value in (1, 1, 2)] == ["11 0", "11 1", "12 0"]


def test_an_upgrade_may_rename_the_class_of_a_cached_argument(answer_and_cache_hits):
    assert [answer_and_cache_hits(1, name) for name in ("Old", "New")] == ["11 0", "11 0"]
