"""A tracker's file: SQLite, with the model, the ledger in pages, the roster, checkpoints, and a seal over all."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import quote

from trimtab.errors import InputError
from trimtab.io.store.atomic import FileKind

VERSION = 2
APPLICATION = int.from_bytes(b"TTrk")
WAIT_SECONDS = 600
ROSTER = "CREATE TABLE roster (data BLOB NOT NULL)"  # from version 2 on
SCHEMA = [
    "CREATE TABLE checkpoint (row INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE ledger (page INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    ROSTER,
    "CREATE TABLE tracker (model BLOB NOT NULL)",
    "CREATE TABLE wax (seal TEXT NOT NULL)",
]


def _is_state(path: Path) -> bool:
    with path.open("rb") as file:
        return int.from_bytes(file.read(72)[68:]) == APPLICATION  # where SQLite keeps the application id


STATE_FILE = FileKind("tracker's state", _is_state)


class StoredTracker(NamedTuple):
    model: bytes
    pages: list[bytes]
    roster: bytes  # empty until tariffs are assigned
    checkpoints: dict[int, bytes]


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _uri(path: PurePath) -> str:
    """With an empty authority. SQLite refuses any other, and `as_uri` makes one of a Windows share's server."""
    return "file:///" + quote(os.fsencode(path.as_posix().removeprefix("/")), safe="/:")


class StateFile:
    """Remembers the seal that it last saw, to tell whether another process has written since."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name, self.path = os.fspath(path), Path(path).absolute()
        self.seal: str | None = None
        self.version = VERSION
        self._model = self._roster = b""
        self._pages: dict[int, bytes] = {}
        self._checkpoints: dict[int, bytes] = {}

    def _damaged(self, remedy: str = "Restore it from a copy.") -> InputError:
        return InputError(f"{self.name}: the tracker's state is damaged, cut short or altered. {remedy}")

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[sqlite3.Connection]:
        """All of the block's changes or none. Writers wait for each other."""
        if not self.path.is_file():
            raise InputError(
                f"{self.name}: there is no such state. Check the path, or make one with `trimtab track start`."
            )
        try:
            address = f"{_uri(self.path)}?mode=rw"
            with closing(sqlite3.connect(address, timeout=WAIT_SECONDS, isolation_level=None, uri=True)) as database:
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                self._check_kind(database)
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def _explain(self, error: sqlite3.Error) -> Exception:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return self._foreign()
        if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM):
            return InputError(
                f"{self.name}: the state cannot be opened ({error}). Check its permissions and its folder's."
            )
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY):
            return OSError(f"{self.name}: {error}. The state is as it was before.")
        return self._damaged()

    def _foreign(self) -> InputError:
        return InputError(f"{self.name}: this is not a Trimtab tracker's state. Check the path.")

    def _check_kind(self, database: sqlite3.Connection) -> None:
        if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION:
            raise self._foreign()
        version = self.version = database.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            raise InputError(
                f"{self.name}: the state has format version {version}, and this Trimtab reads up to {VERSION}. "
                "Upgrade Trimtab."
            )
        database.text_factory = lambda data: data.decode(errors="replace")
        try:
            schema = [sql for (sql,) in database.execute("SELECT sql FROM sqlite_master ORDER BY name")]
        except UnicodeDecodeError:  # SQLite's own message quotes the damaged bytes
            raise self._damaged() from None
        if version < 1 or schema != [table for table in SCHEMA if version > 1 or table != ROSTER]:
            raise self._damaged()

    def _stored_seal(self, database: sqlite3.Connection) -> str:
        seals = database.execute("SELECT CAST(seal AS TEXT) FROM wax").fetchall()
        if len(seals) != 1 or seals[0][0] is None:
            raise self._damaged()
        return seals[0][0]

    def is_current(self, database: sqlite3.Connection) -> bool:
        return self._stored_seal(database) == self.seal

    def _seal(self) -> str:
        """Two digests: of the truth, and of the checkpoints, which can be rebuilt from it."""

        def over(digests: dict[int, bytes]) -> bytes:
            return json.dumps(sorted(digests)).encode() + b"".join(digests[key] for key in sorted(digests))

        return (
            _digest(self._model + over(self._pages) + self._roster).hex() + " " + _digest(over(self._checkpoints)).hex()
        )

    def read(self, database: sqlite3.Connection, checkpoints: bool = True) -> StoredTracker:
        def table(query: str) -> dict[int, bytes]:
            return {key: data or b"" for key, data in database.execute(query)}

        self.seal = None
        model = b"".join(table("SELECT rowid, CAST(model AS BLOB) FROM tracker").values())
        pages = table("SELECT page, CAST(data AS BLOB) FROM ledger")
        states = table("SELECT row, CAST(data AS BLOB) FROM checkpoint") if checkpoints else {}
        rosters = table("SELECT rowid, CAST(data AS BLOB) FROM roster") if self.version > 1 else {}
        roster = b"".join(rosters.values())
        self._model, self._roster = _digest(model), roster and _digest(roster)
        self._pages, self._checkpoints = (
            {key: _digest(data) for key, data in part.items()} for part in (pages, states)
        )
        stored, found = self._stored_seal(database), self._seal()
        if stored.partition(" ")[0] != found.partition(" ")[0]:
            raise self._damaged()
        if checkpoints and stored != found:
            raise self._damaged("Its ledger is whole: repair it with `trimtab track rebuild`.")
        if not checkpoints:
            database.execute("DELETE FROM checkpoint")
        self.seal = stored
        return StoredTracker(model, [pages[page] for page in sorted(pages)], roster, states)

    def write(
        self,
        database: sqlite3.Connection,
        model: bytes | None,
        roster: bytes | None,
        pages: Mapping[int, bytes],
        rows: set[int],
        fresh: set[int],
        dump: Callable[[int], bytes],
    ) -> None:
        """Store changed `pages`, and make the checkpoints those of `rows`, of which `fresh` ones have changed.

        A `model` or `roster` that is given replaces the stored one. A file of version 1 must be given everything.
        """
        if self.version < VERSION:
            database.execute(ROSTER)
            database.execute(f"PRAGMA user_version = {VERSION}")
            self.version = VERSION
        if model is not None:
            database.execute("UPDATE tracker SET model = ?", (model,))
            self._model = _digest(model)
        if roster is not None:
            database.execute("DELETE FROM roster")
            database.execute("INSERT INTO roster VALUES (?)", (roster,))
            self._roster = roster and _digest(roster)
        states = {row: dump(row) for row in sorted(rows) if row in fresh or row not in self._checkpoints}
        database.executemany(
            "DELETE FROM checkpoint WHERE row = ?", [(row,) for row in self._checkpoints.keys() - rows]
        )
        database.executemany("REPLACE INTO ledger VALUES (?, ?)", pages.items())
        database.executemany("REPLACE INTO checkpoint VALUES (?, ?)", states.items())
        self._pages |= {page: _digest(data) for page, data in pages.items()}
        self._checkpoints = {row: _digest(states[row]) if row in states else self._checkpoints[row] for row in rows}
        self.seal = self._seal()
        database.execute("UPDATE wax SET seal = ?", (self.seal,))

    def create(self) -> None:
        """A new file with nothing in its tables yet."""
        try:
            with closing(sqlite3.connect(self.path)) as database, database:
                database.execute("PRAGMA auto_vacuum = FULL")  # replaced checkpoints give their room back
                database.execute(f"PRAGMA application_id = {APPLICATION}")
                database.execute(f"PRAGMA user_version = {VERSION}")
                for statement in SCHEMA:
                    database.execute(statement)
                database.execute("INSERT INTO tracker VALUES ('')")
                database.execute("INSERT INTO wax VALUES ('')")
        except sqlite3.Error as error:
            raise self._explain(error) from None
