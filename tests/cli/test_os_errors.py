"""Trouble with the machine or the terminal is one line, or none."""

import json
import resource
import subprocess
import sys

import pytest

from tests.logs import START, click, clicks


def run(system, *arguments, prelude="", variables=(), **options):
    code = f"{prelude}\nfrom streamrec.cli.main import main; main()"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], env=system.environment | dict(variables), cwd=system.folder, **options
    )


def only_line(done):
    [line] = [line for line in done.stderr.decode().splitlines() if line.startswith("streamrec: ")]
    assert done.returncode == 1 and b"Traceback" not in done.stderr and b"Exception" not in done.stderr
    return line


@pytest.mark.parametrize(
    "prelude",
    [
        "from streamrec.services.runtime import spill; spill._IN_MEMORY_BYTES = 1",
        "from streamrec.events.files import copies; copies.RUN_LENGTH = 1",
    ],
    ids=["sorting", "counting copies"],
)
def test_a_full_temporary_folder_is_one_line(system, prelude):
    def files_stay_small():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    system.load(clicks(10))  # compiles the kernels, whose cache could not be written later
    without_ids = [click("u", f"i{n}", timestamp=START + n) for n in range(100)]
    done = run(system, "import", system.write(without_ids), prelude=prelude, preexec_fn=files_stay_small)
    assert "TMPDIR" in only_line(done)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_output_to_a_full_disk_is_one_line(system, options):
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        assert "No space left" in only_line(run(system, "unpin", *options, stdout=full))


def test_an_argument_that_is_not_text_is_one_line(system):
    assert "UTF-8" in only_line(run(system, "erase", b"\xff", variables={"PYTHONUTF8": "1"}))


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_a_terminal_that_lacks_a_character_shows_its_code_and_json_stays_utf8(system, encoding):
    variables, path = {"PYTHONIOENCODING": encoding}, system.write([click("é長", "i")])
    for arguments in ["import", "--dry-run", path], ["erase", "長"], ["backtest", "--help"]:
        done = run(system, *arguments, variables=variables)
        assert done.returncode == 0, done.stderr
        assert b"\\u9577" in done.stdout or "--help" in arguments
    done = run(system, "import", "--dry-run", "--json", path, variables=variables)
    assert json.loads(done.stdout.decode())["samples"][0]["user_id"] == "é長"
