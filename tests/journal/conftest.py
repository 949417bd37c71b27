from uuid import uuid4

import psycopg
import pytest

from toolcrib import Position


@pytest.fixture
async def toolbox(lab, proxy, journal):
    async with lab.toolkit(url=proxy.url, toolsets="query", journal=journal) as toolbox:
        yield toolbox


@pytest.fixture
def attempt():
    """Returns the options of a call in one run, as an adapter gives them for that attempt."""
    run = uuid4().hex
    return lambda number, call=None, **more: {"run_id": run, "position": Position(run, str(number), call, **more)}


@pytest.fixture
def empty_postgres(journal_url):
    """The URL of a schema with no journal in it yet."""
    schema = f"journal_{uuid4().hex}"
    with psycopg.connect(journal_url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return f"{journal_url}?options=-csearch_path%3D{schema}&application_name={schema}"


@pytest.fixture(params=["postgresql", "sqlite"])
def empty(request, tmp_path):
    """The URL of a database with no journal in it yet."""
    return f"sqlite:///{tmp_path}/new.db" if request.param == "sqlite" else request.getfixturevalue("empty_postgres")
