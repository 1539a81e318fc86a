import pytest
import typer
from typer.testing import CliRunner

from streamrec.cli.main import app


@pytest.mark.parametrize("command", ["", *typer.main.get_command(app).commands])
def test_every_command_has_help(command):
    done = CliRunner().invoke(app, [*command.split(), "--help"])
    assert done.exit_code == 0 and "Usage" in done.output


def test_a_missing_argument_is_refused():
    done = CliRunner().invoke(app, ["erase"])
    assert done.exit_code == 2 and "Missing argument" in done.output
