"""From stored format 1, which had no format numbers, to format 2."""

import hashlib
import io
import zipfile

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

FORMAT = b"\x02"


def upgrade() -> None:
    connection = op.get_bind()
    for version, checksum in connection.execute(sa.text("SELECT version, checksum FROM models")).all():
        _convert_model(connection, version, checksum)
    if snapshot := connection.scalar(sa.text("SELECT data FROM trend")):
        connection.execute(sa.text("UPDATE trend SET data = :data"), {"data": _converted_trend(snapshot)})
    connection.execute(sa.text("UPDATE users SET vector = :format || vector"), {"format": FORMAT})
    # The log holds these events too, and a scheduler counts the whole log when it starts.
    op.execute("DELETE FROM observations")


def _convert_model(connection: sa.Connection, version: int, checksum: str) -> None:
    """Put the format number first. A model that fails its checksum goes on failing it."""
    old, new, this = hashlib.sha256(), hashlib.sha256(FORMAT), {"version": version}
    positions = sa.text("SELECT position FROM model_chunks WHERE version = :version ORDER BY position")
    read = sa.text("SELECT data FROM model_chunks WHERE version = :version AND position = :position")
    for position in connection.scalars(positions, this).all():
        chunk = connection.scalar(read, this | {"position": position})
        old.update(chunk)
        new.update(chunk)
    if old.hexdigest() == checksum:
        prefix = "UPDATE model_chunks SET data = :format || data WHERE version = :version AND position = 0"
        connection.execute(sa.text(prefix), this | {"format": FORMAT})
        describe = "UPDATE models SET checksum = :checksum, bytes = bytes + 1 WHERE version = :version"
        connection.execute(sa.text(describe), this | {"checksum": new.hexdigest()})


def _converted_trend(snapshot: bytes) -> bytes | None:
    """Each signal's counts go under its name. A damaged snapshot is dropped, since the log gives another."""
    try:
        old = dict(np.lib.npyio.NpzFile(io.BytesIO(snapshot)))
    except (ValueError, EOFError, zipfile.BadZipFile):
        return None
    new, buffer = {"as_of": old.pop("as_of"), "log_counts": old.pop("heat")}, io.BytesIO()
    np.savez(buffer, **new, **{f"counted/followers/{name}": array for name, array in old.items()})
    return FORMAT + buffer.getvalue()
