"""Commands that prepare an installation."""

from typing import Annotated

import typer

from streamrec.cli.terminal import ConfigOption, JsonOption, connect, print_json, print_result, print_table
from streamrec.errors import StreamrecError
lazy from streamrec.services.admin.check import check as check_deployment


def migrate(
    topics: Annotated[bool, typer.Option(help="Create the topics that are missing.")] = True,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create or upgrade the database schema, and create the topics."""
    with connect(config) as deployment:
        created = deployment.migrate(topics)
        missing = deployment.cluster.missing_sources() if topics else []
    sentence = "The schema is current." + (f" Created {', '.join(created)}." if created else "")
    sentence += "".join(f" The topic {name} {deployment.cluster.why_missing(name)}." for name in missing)
    print_result(as_json, {"created_topics": created, "missing_source_topics": missing}, sentence)


def check(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Say what is wrong with the set-up: connections, rights, topics."""
    with connect(config) as deployment:
        findings = check_deployment(deployment)
    if as_json:
        print_json(findings)
    else:
        print_table(["check", "result"], [(finding.subject, finding.problem or "ok") for finding in findings])
    if failed := [finding for finding in findings if finding.problem]:
        others = f" (and {len(failed) - 1} more)" if failed[1:] else ""
        raise StreamrecError(f"{failed[0].subject}: {failed[0].problem}{others}")
