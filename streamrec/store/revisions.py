"""Where the migrations are, and which revisions of the schema this code knows."""

from pathlib import Path

import sqlalchemy as sa

from streamrec.formats import NewerFormatError

# A wheel holds them inside the package, and a checkout beside it.
_PACKAGE = Path(__file__).parents[1]
MIGRATIONS = (_PACKAGE if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent) / "migrations"
# From the files' names, which spares every command the import of Alembic.
KNOWN = sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))


def require_known(revision: str | None) -> None:
    """Raise NewerFormatError if a later release has migrated the schema."""
    if revision is not None and revision not in KNOWN:
        raise NewerFormatError(f"the database schema ({revision}) is newer than this streamrec; upgrade streamrec")


def stored(tx: sa.Connection) -> str | None:
    """The schema's revision, or None before the first `migrate`. Raises as `require_known` does."""
    if tx.scalar(sa.text("SELECT to_regclass('alembic_version')")) is None:
        return None
    require_known(revision := tx.scalar(sa.text("SELECT version_num FROM alembic_version")))
    return revision
