"""The hotel database with Toolbox in front of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy

from demo.stack._postgres import Postgres, postgres
from demo.stack._process import HOST, require_free
from demo.stack._toolbox import Toolbox, toolbox, toolbox_binary

SCHEMA = Path(__file__).parent.parent / "schema.sql"
TOOLS = SCHEMA.with_name("tools.yaml")

# By default Toolbox takes calls from any web page that is open in a browser on this machine.
_NO_WEB_PAGES = (f"--allowed-hosts={HOST},localhost", f"--allowed-origins=http://{HOST}")


@dataclass(frozen=True)
class Stack:
    postgres: Postgres
    toolbox: Toolbox

    @property
    def url(self) -> str:
        return self.toolbox.url


def load_hotels(url: str) -> None:
    """Create the schema and its seed data, in place of any earlier ones."""
    address = sqlalchemy.make_url(url).set(drivername="postgresql+psycopg")
    engine = sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        # Otherwise the driver takes each % in the script for a placeholder.
        connection.execution_options(no_parameters=True).exec_driver_sql(SCHEMA.read_text(encoding="utf-8"))


@contextmanager
def hotel_stack(port: int | None = None) -> Iterator[Stack]:
    """Run both servers on fresh data, with Toolbox on `port` or on any free one."""
    # What can fail at once does so before PostgreSQL is fetched or started.
    toolbox_binary()
    if port:
        require_free(port)
    with postgres() as database:
        load_hotels(database.url)
        with toolbox(TOOLS, database.env, port=port, args=_NO_WEB_PAGES) as server:
            yield Stack(database, server)
