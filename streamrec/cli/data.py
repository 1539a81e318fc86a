"""Commands that move data in and out."""

from pathlib import Path
from typing import Annotated
lazy from itertools import islice

import typer
lazy import msgspec

from streamrec.cli import terminal
from streamrec.cli.terminal import ConfigOption, JsonOption, SlotOption, SourceOption, connect, print_table, printable
from streamrec.errors import StreamrecError
lazy from streamrec.events.files.parts import REJECTS_SUFFIX
lazy from streamrec.events.files.tally import Tally
lazy from streamrec.events.topics.decoder import Record
lazy from streamrec.events.topics.messages import DeadLetter, RecommendationList
lazy from streamrec.services.admin import importer, streams
lazy from streamrec.services.admin.item_import import WITHDRAWN, ItemImport
lazy from streamrec.services.admin.streams import send_file
lazy from streamrec.services.writing.records import reason_of

FileArgument = Annotated[Path, typer.Argument(help="Events or items: CSV, TSV, JSON or Parquet, or a folder of parts.")]
RejectsOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Where rejected rows go. Default: NAME.rejected.jsonl, here.")
]


def import_(
    file: FileArgument,
    source: SourceOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show how the file reads, and store nothing.")] = False,
    snapshot: Annotated[
        bool, typer.Option("--snapshot", help="The file is the whole catalogue: withdraw every item that it lacks.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Let a snapshot withdraw most of the catalogue.")] = False,
    rejects: RejectsOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Backfill a file of events or items into Postgres. Repeating it counts nothing twice."""
    if force and not snapshot:
        raise StreamrecError("--force applies only to --snapshot")
    tally, samples = Tally(rejects or (None if dry_run else _default_rejects(file))), []
    with connect(config) as deployment, terminal.progress_bar() as progress:
        mapping = deployment.settings.item_source(source) if snapshot else deployment.settings.source(source)
        if dry_run:
            samples = importer.dry_run(deployment.settings, file, mapping, tally, progress).to_dicts()
            if snapshot:
                tally.outcomes[WITHDRAWN] = len(ItemImport(deployment, file, mapping, progress).check_snapshot(force))
        elif snapshot:
            ItemImport(deployment, file, mapping, progress).apply_snapshot(tally, force)
        else:
            importer.import_file(deployment, file, mapping, tally, progress)
    _report(tally, as_json, samples)


def send(
    file: FileArgument,
    source: SourceOption = None,
    rate: Annotated[float | None, typer.Option(min=0.001, help="Records a second. Default: no limit.")] = None,
    rejects: RejectsOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Produce a file of events or items to Kafka."""
    tally = Tally(rejects or _default_rejects(file))
    with connect(config) as deployment, terminal.progress_bar() as progress:
        send_file(deployment, file, deployment.settings.source(source), rate, tally, progress)
    _report(tally, as_json, [])


def tail(
    user: Annotated[str | None, typer.Option(help="Only this user's lists.")] = None,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin with the oldest record.")] = False,
    follow: Annotated[bool, typer.Option(help="Wait for more, or read what is there and stop.")] = True,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    dead_letters: Annotated[bool, typer.Option("--dead-letters", help="Print dead letters instead.")] = False,
    slot: SlotOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print lists as they are published."""
    with connect(config) as deployment:
        topics, name = deployment.settings.topics, deployment.settings.slot(slot).name
        if name not in deployment.settings.pushed_slots:
            raise StreamrecError(f"the slot {name} has no topic; set slots.{name}.push, or use `streamrec recommend`")
        topic = topics.dead_letters if dead_letters else topics.of_slot(name)
        records = streams.tail(deployment, topic, from_start or not follow, follow)
        wanted = (record for record in records if user is None or record.key() == user.encode(errors="replace"))
        for record in islice(wanted, count):
            _print_record(record, dead_letters, as_json)


def _print_record(record: Record, dead_letter: bool, as_json: bool) -> None:
    if record.value() is None:
        user = (record.key() or b"").decode(errors="replace")
        reason = reason_of(record)
        tombstone = {"user_id": user, "erased": reason == "erased", "reason": reason}
        return terminal.print_result(as_json, tombstone, f"{user}  {reason}")
    try:
        found = msgspec.json.decode(record.value(), type=DeadLetter if dead_letter else RecommendationList)
    except ValueError as error:
        return typer.echo(printable(f"offset {record.offset()} is not streamrec's: {error}"), err=True)
    if isinstance(found, DeadLetter):
        line = f"{found.topic}[{found.partition}]@{found.offset}  {found.reason}  {found.original[:100]!r}"
    else:
        origin = f"{found.event_count} events, {found.source}, model {found.model_version or '–'}"
        line = f"{found.generated_at:%H:%M:%S}  {found.user_id}  ({origin})  {' '.join(i.item_id for i in found.items)}"
    terminal.print_result(as_json, msgspec.Raw(record.value()), line)


def _default_rejects(file: Path) -> Path:
    return Path(file.absolute().name + REJECTS_SUFFIX)


def _report(tally: Tally, as_json: bool, samples: list[dict[str, object]]) -> None:
    outcomes, rejects = +tally.outcomes, tally.rejects_file
    if as_json:
        rejected = [{"line": line, "cause": cause} for line, cause in tally.first_rejections]
        report = {"outcomes": outcomes, "first_rejections": rejected, "rejects_file": rejects and str(rejects)}
        terminal.print_json(report | ({"samples": samples} if samples else {}))
    else:
        if samples:
            print_table(list(samples[0]), [list(row.values()) for row in samples], "The first rows, as mapped")
        print_table(["outcome", "rows"], [(outcome, f"{n:,}") for outcome, n in outcomes.most_common()])
        if tally.first_rejections:
            title = f"Rejected rows are in {rejects}. The first:" if rejects else "The first rejected rows"
            print_table(["line", "cause"], tally.first_rejections, title)
    for warning in tally.warnings:
        typer.echo(f"warning: {warning}", err=True)
    tally.require_mostly_usable()
