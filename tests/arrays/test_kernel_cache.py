import shutil
import subprocess
import sys
from pathlib import Path

import streamrec

CALLER = """
from streamrec.arrays.jit import kernel
from streamrec.callee import step

@kernel
def answer():
    return step()
"""
CALLEE = """
from streamrec.arrays.jit import kernel
from streamrec.constant import VALUE

@kernel
def step():
    return VALUE
"""


def test_cached_code_is_reused_until_a_module_that_it_depends_on_changes(tmp_path):
    package = tmp_path / "streamrec"
    shutil.copytree(Path(streamrec.__file__).with_name("arrays"), package / "arrays")
    for name, text in {"__init__": "", "caller": CALLER, "callee": CALLEE}.items():
        (package / f"{name}.py").write_text(text)

    def answer_and_cache_hits(value):
        (package / "constant.py").write_text(f"VALUE = {value}")
        program = "from streamrec.caller import answer; print(answer(), answer.stats.cache_hits.total())"
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, text=True).strip()

    assert [answer_and_cache_hits(value) for value in (1, 1, 2)] == ["1 0", "1 1", "2 0"]
