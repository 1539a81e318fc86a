"""The demo's last words: what it measured, and what to try next."""

import itertools
import shlex

from streamrec.demo.display_state import Scene, counted


def measurements(scene: Scene) -> list[tuple[str, str]]:
    newcomer = not any(play.imported for play in scene.plays)  # whose first list is a change too
    changes = newcomer + sum(old.items != new.items for old, new in itertools.pairwise(scene.listings))
    plays = sum(not play.imported for play in scene.plays)
    models = " then ".join(f"version {version}" for version in scene.versions) or "none could be trained"
    return [
        ("events", f"{scene.imported:,} imported, {scene.sent:,} streamed at a pace for watching"),
        ("event to list", f"{scene.delay}, from sending to reading"),
        ("followed user", f"{counted(plays, 'event')}; their list changed {counted(changes, 'time')}"),
        ("models", models),
        ("at the end", f"every list was current, for {counted(scene.users, 'user')}"),
        *(("note", remark) for remark in scene.remarks),
    ]


def next_steps(scene: Scene, options: list[str]) -> list[tuple[str, str]]:
    """`options` are those that say how the file is read."""
    if scene.file is None:
        first = "streamrec demo --events FILE", "the same on a log of your own"
    else:
        first = shlex.join(["streamrec", "backtest", str(scene.file), *options]), "how good the lists are"
    return [
        first,
        ("streamrec local", "Kafka and Postgres to keep running"),
        ("streamrec --help", "every command"),
    ]
