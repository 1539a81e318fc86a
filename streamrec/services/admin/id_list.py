"""Reading a file that names one user on each line."""

import codecs
import re
from pathlib import Path

from streamrec.errors import StreamrecError
from streamrec.events.fields.cells import ID_RULE, is_id
from streamrec.events.files.opening import opened
from streamrec.store import aliases, users
from streamrec.store.database import Database


def read_ids(database: Database, path: Path) -> list[str]:
    """The distinct ids, in order. Raises StreamrecError if any line is neither blank nor an id.

    Spaces around an id, and a spreadsheet's quotes, are dropped, unless a stored id is exactly what the line says.
    """
    meant = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", _text_of(path)), 1):
        if tidy := _unquoted(line.strip()):
            if not is_id(tidy):
                raise StreamrecError(f"line {number} of {path} is not an id, which is {ID_RULE}; nobody was erased")
            meant[line] = tidy
    if not meant:
        raise StreamrecError(f"{path} names no user")
    if untidy := [line for line, tidy in meant.items() if line != tidy]:
        with database.transaction() as tx:
            linked = [*aliases.accounts_of(tx, untidy), *aliases.device_counts(tx, untidy)]
            meant |= {user: user for user in (*users.read(tx, untidy, []).id, *linked)}
    return list(dict.fromkeys(meant.values()))


def _text_of(path: Path) -> str:
    with opened(path) as content:
        data = content.stream.read()
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        raise StreamrecError(f"{path} is not UTF-8 text; save it as UTF-8, with one id on each line") from None


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*"', cell) else cell
