"""Commands that make and choose models."""

from typing import Annotated

import typer

from streamrec.cli import terminal
from streamrec.cli.terminal import ConfigOption, JsonOption, connect, print_json, print_result, print_table
from streamrec.errors import StreamrecError
lazy from streamrec.services.admin import versions

_EXIT_CODES = {"failed": 1, "refused": 3, "held": 4}


def retrain(
    wait: Annotated[bool, typer.Option("--wait", help="Follow it to the end.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Go live even if the release check objects.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask the scheduler for a retrain.

    With --wait, the exit code is 0 live, 1 failed, 3 refused, 4 held back by a pin, 5 no scheduler is running.
    """
    with connect(config) as deployment:
        job = versions.request_retrain(deployment, force)
        if not wait:
            note = "" if versions.scheduler_is_running(deployment) else f" But {versions.NO_SCHEDULER}."
            return print_result(as_json, job, f"Retrain {job.id} is queued.{note}")
        with terminal.progress_bar() as progress:
            job = versions.await_retrain(deployment, job, progress)
    if as_json or job.status == "live":
        print_result(as_json, job, f"{job.message.capitalize()}.")
    if job.status != "live":
        raise StreamrecError(f"retrain {job.status}: {job.message}", exit_code=_EXIT_CODES[job.status])


def models(
    version: Annotated[int | None, typer.Argument(help="Show all that is known of this one.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the model versions, with their checks."""
    with connect(config) as deployment:
        found = [model for model in versions.list_models(deployment) if version in (None, model.version)]
    if version is not None and not found:
        raise StreamrecError(f"there is no model {version}")
    if as_json:
        print_json(found if version is None else found[0])
    elif version is not None:
        print_table(["", ""], _flattened(vars(found[0])))
    elif not found:
        print("There is no model yet. A scheduler trains the first as soon as there is enough data.")
    else:
        summaries = [model.summary() for model in found]
        print_table(list(summaries[0]), [list(summary.values()) for summary in summaries])


def rollback(
    version: Annotated[int | None, typer.Argument(help="Default: the one that was live before the active one.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Activate a version, and hold it against retrains until `unpin`."""
    with connect(config) as deployment:
        active = versions.rollback(deployment, version)
    sentence = f"Model {active} is active, and pinned until `streamrec unpin`."
    print_result(as_json, {"model_version": active, "pinned": True}, sentence)


def unpin(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Let retrains replace the active model again."""
    with connect(config) as deployment:
        was_pinned = versions.unpin(deployment)
    sentence = "Unpinned. The next retrain may replace the active model." if was_pinned else "No model was pinned."
    print_result(as_json, {"was_pinned": was_pinned}, sentence)


def _flattened(tree: dict[str, object], prefix: str = "") -> list[tuple[str, object]]:
    """A nested report as rows of dotted name and value."""
    rows: list[tuple[str, object]] = []
    for name, value in tree.items():
        if isinstance(value, dict):
            rows += _flattened(value, "" if name == "report" else f"{prefix}{name}.")
        else:
            rows.append((prefix + name, f"{value:.4g}" if isinstance(value, float) else value))
    return rows
