"""Commands that audit and mend stored data."""

from pathlib import Path
from typing import Annotated

import typer

from streamrec.cli.terminal import (
    ConfigOption,
    JsonOption,
    connect,
    print_json,
    print_result,
    print_table,
    progress_bar,
)
from streamrec.errors import StreamrecError
lazy from streamrec.broker.publisher import Publisher
lazy from streamrec.events.fields.cells import is_id
lazy from streamrec.services.admin.erase import erase as erase_user
lazy from streamrec.services.admin.erase import erase_all
lazy from streamrec.services.admin.id_list import read_ids
lazy from streamrec.services.admin.rebuild import rebuild as rebuild_histories
lazy from streamrec.services.admin.verify import verify as audit_deployment
lazy from streamrec.services.worker.inputs import accept_gap as skip_missing_records
lazy from streamrec.store import aliases

_DIFFERENCES_SHOWN = 100


def erase(
    context: typer.Context,
    user: Annotated[str | None, typer.Argument(help="A user, or one of their devices.")] = None,
    file: Annotated[Path | None, typer.Option(help="Erase the id on each line of this file instead.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a user's events, vector, list and devices for good."""
    if file and user is None:
        return _erase_file(file, config, as_json)
    if file or user is None:
        context.fail("Give either USER or --file." if file else "Missing argument 'USER', or --file.")
    with connect(config) as deployment:
        deployment.cluster.require(deployment.settings.topics.recommendations)
        with deployment.database.transaction() as tx:
            account = aliases.account_of(tx, user) if is_id(user) else user
        events, existed = erase_user(deployment, Publisher(deployment.settings), user)
    sentence = f"Erased {user} and their {events:,} events."
    if account != user:
        sentence = f"Erased {account}, whose device {user} was, and their {events:,} events."
    if not existed:
        sentence = f"There was no user {user}. Any of their events from before now will be dropped all the same."
    print_result(as_json, {"user_id": user, "events_erased": events, "existed": existed}, sentence)


def _erase_file(file: Path, config: Path | None, as_json: bool) -> None:
    with connect(config) as deployment, progress_bar() as progress:
        ids = read_ids(deployment.database, file)
        deployment.cluster.require(deployment.settings.topics.recommendations)
        events, unknown = erase_all(deployment, Publisher(deployment.settings), ids, progress)
    sentence = f"Erased {len(ids) - len(unknown):,} ids and their {events:,} events."
    if unknown:
        sentence += (
            f" {len(unknown):,} more were unknown, such as {unknown[0]}."
            " Any of their events from before now will be dropped all the same."
        )
    print_result(as_json, {"ids": len(ids), "unknown": unknown, "events_erased": events}, sentence)


def verify(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Audit the log, vectors, factors, lists and output topic against each other. Safe on a live system."""
    with connect(config) as deployment, progress_bar() as progress:
        audit = audit_deployment(deployment, progress)
    if as_json:
        print_json(audit)
    elif audit.differences:
        shown = [(each.user_id, each.check, each.detail) for each in audit.differences[:_DIFFERENCES_SHOWN]]
        print_table(["user", "check", "difference"], shown)
    else:
        waiting = f" {audit.pending:,} await a worker's refresh." if audit.pending else ""
        print(f"No differences in {audit.users:,} users and {audit.events:,} events.{waiting}")
    if audit.differences:
        remedy = "--json lists all, and `streamrec rebuild` recomputes and republishes from the log"
        raise StreamrecError(f"{len(audit.differences):,} differences; {remedy}")


def rebuild(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Adopt the event weights in the settings, and recompute every vector from the log. Online and resumable."""
    with connect(config) as deployment, progress_bar() as progress:
        users = rebuild_histories(deployment, progress)
    print_result(as_json, {"recomputed": users}, "Every vector is rebuilt. Workers are publishing the new lists.")


def accept_gap(topic: str, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Resume a halted topic from the oldest record that Kafka has, giving up what is missing."""
    with connect(config) as deployment:
        resumed = [str(partition) for partition in skip_missing_records(deployment, topic)]
    print_result(as_json, {"resumed": resumed}, f"Workers will resume {', '.join(resumed)}.")
