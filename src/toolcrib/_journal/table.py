"""The journal's stored format. Arguments and results are encrypted, with a key that the table does not hold."""

import os
from contextlib import suppress
from time import time

import sqlalchemy as sa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.schema import CreateIndex, CreateTable

from .._core.errors import ConnectError
from .rules import Entry, State
from .store import Log

VERSION = 1
SWEEP_ROWS = 2000
GRACE_SECONDS = 60  # So that no log is swept while a worker, perhaps with a slower clock, is adding to it.

_tables = sa.MetaData()
FORMAT = sa.Table(
    "toolcrib_journal_format", _tables, sa.Column("version", sa.Integer, primary_key=True, autoincrement=False)
)
ENTRIES = sa.Table(
    "toolcrib_journal",
    _tables,
    sa.Column("log", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("tool", "state", "attempt", "call")),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("arguments", "credentials")),
    sa.Column("repeats", sa.Integer),
    sa.Column("deadline", sa.Double, nullable=False),
    sa.Column("expires", sa.Double, nullable=False, index=True),
    sa.Column("summary", sa.LargeBinary, nullable=False),
    sa.Column("result", sa.LargeBinary),
)

_in_log = ENTRIES.c.log == sa.bindparam("id")
_the_entry = _in_log & (ENTRIES.c.number == sa.bindparam("n"))
_READ = sa.select(*(ENTRIES.c[name] for name in Entry.__struct_fields__)).where(_in_log).order_by(ENTRIES.c.number)
_APPEND = ENTRIES.insert()
_SETTLE = ENTRIES.update().where(_the_entry & (ENTRIES.c.deadline == sa.bindparam("until")))


def prepare(connection: sa.Connection, label: str) -> bool:
    """Create the tables unless they are there, which needs no privilege. The version goes in last.

    Raises:
        ConnectError: A newer toolcrib made them.
    """
    version, newest = None, sa.select(sa.func.max(FORMAT.c.version))
    with suppress(DBAPIError):
        version = connection.scalar(newest)
    if version is None:
        for table in (ENTRIES, FORMAT):
            connection.execute(CreateTable(table, if_not_exists=True))
        for index in ENTRIES.indexes:
            connection.execute(CreateIndex(index, if_not_exists=True))
        with suppress(IntegrityError):
            connection.execute(FORMAT.insert().values(version=VERSION))
        version = connection.scalar(newest)
    if version != VERSION:
        raise ConnectError(f"{label} has format {version}, and this toolcrib knows only {VERSION}. Upgrade toolcrib.")
    return True


def read(connection: sa.Connection, log: Log) -> list[Entry]:
    """Return its entries. A log that has wholly expired starts again, since each must have an entry 0."""
    rows, now = connection.execute(_READ, {"id": log.id}).mappings().all(), time()
    if rows and all(row["expires"] < now for row in rows):
        connection.execute(ENTRIES.delete().where(_in_log & (ENTRIES.c.expires < now)), {"id": log.id})
        return []
    return [Entry(**{**row, "summary": _unseal(log, row["summary"]).decode()}) for row in rows]


def append(connection: sa.Connection, log: Log, entry: Entry) -> None:
    row = {name: getattr(entry, name) for name in Entry.__struct_fields__}
    connection.execute(_APPEND, row | {"log": log.id, "tool": log.tool, "summary": _seal(log, entry.summary.encode())})


def settle(connection: sa.Connection, log: Log, entry: Entry, state: State, result: bytes | None) -> None:
    # The deadline shows that the row is this sender's, and not that of a worker which won the race for its number.
    which = {"id": log.id, "n": entry.number, "until": entry.deadline}
    connection.execute(_SETTLE, which | {"state": state, "result": result and _seal(log, result)})


def result(connection: sa.Connection, log: Log, entry: Entry) -> bytes | None:
    sealed = connection.scalar(sa.select(ENTRIES.c.result).where(_the_entry), {"id": log.id, "n": entry.number})
    return _unseal(log, sealed) if sealed else None


def sweep(connection: sa.Connection) -> bool:
    """Delete some of the logs that have wholly expired, and return whether there may be more."""
    old, newer, now = ENTRIES.alias(), ENTRIES.alias(), time() - GRACE_SECONDS
    in_use = sa.exists().where((newer.c.log == old.c.log) & (newer.c.expires >= now))
    expired = sa.select(old.c.log).where((old.c.expires < now) & ~in_use).order_by(old.c.expires).limit(SWEEP_ROWS)
    return connection.execute(ENTRIES.delete().where(ENTRIES.c.log.in_(expired))).rowcount >= SWEEP_ROWS


def _seal(log: Log, data: bytes) -> bytes:
    nonce = os.urandom(12)
    return nonce + AESGCM(log.secret).encrypt(nonce, data, None)


def _unseal(log: Log, sealed: bytes) -> bytes:
    return AESGCM(log.secret).decrypt(sealed[:12], sealed[12:], None)
