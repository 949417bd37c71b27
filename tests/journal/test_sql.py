"""The journal that workers share: its table, its races and its failures."""

import asyncio
import multiprocessing
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

from demo.stack import free_port
from tests.support.background import wait_until
from toolcrib import ConnectError, MCPToolbox, OutcomeUnknownError, Position, RefusedError
from toolcrib._journal import sql, table

X = {"note": "x"}

WORKER = """
import sys
import time
from toolcrib import MCPToolbox

url, journal = sys.argv[1:]
with MCPToolbox(url, "query", journal=journal, timeout_seconds=float(input())) as toolbox:
    print(flush=True)
    input()
    for number in range(10):
        toolbox.call_sync("insert", {"note": str(number)}, idempotency_key=f"order-{number}")
"""


@pytest.fixture
def engine(empty):
    engine = sa.create_engine(empty.replace("postgresql:", "postgresql+psycopg:"))
    yield engine
    engine.dispose()


def run(engine, statement):
    with engine.begin() as connection:
        result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def workers(count, *arguments, timeout=60):
    """Start processes, and let them all go at once."""
    command = [sys.executable, "-c", WORKER, *arguments]
    started = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for _ in range(count)
    ]
    for worker in started:
        worker.stdin.write(b"%d\n" % timeout)
    for worker in started:
        worker.stdout.readline()
    for worker in started:
        worker.stdin.write(b"\n")
    return started


def test_workers_that_start_at_once_on_an_empty_database_make_each_write_once(lab, empty, notes):
    for worker in workers(4, lab.url, empty):
        worker.communicate()
        assert worker.returncode == 0
    assert notes() == list("0123456789")


async def test_write_whose_worker_died_is_unknown(lab, proxy, empty):
    proxy.faults = ["silence"]
    [worker] = workers(1, proxy.url, empty, timeout=2)
    wait_until(lambda: proxy.calls)
    worker.kill()
    worker.communicate()
    async with lab.toolkit(url=proxy.url, toolsets="query", journal=empty) as toolbox:
        with pytest.raises(OutcomeUnknownError, match="sent earlier"):
            await toolbox.call("insert", {"note": "0"}, idempotency_key="order-0")
    assert len(proxy.calls) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_worker_shares_its_parents_journal(lab, empty, notes):
    with lab.toolkit(toolsets="write", journal=empty) as toolbox:

        def write(*keys):
            for key in keys:
                toolbox.call_sync("insert", {"note": key}, idempotency_key=key)

        write("a")
        child = multiprocessing.get_context("fork").Process(target=write, args="ab")
        child.start()
        child.join(20)
        write(*"bc")
    assert (child.exitcode, notes()) == (0, list("abc"))


async def test_write_is_not_sent_when_it_cannot_be_recorded_and_a_read_is(lab, proxy, tmp_path, key):
    for journal in (f"postgresql://me:hunter2@127.0.0.1:{free_port()}/none", f"sqlite:///{tmp_path}/no/such.db"):
        async with lab.toolkit(url=proxy.url, toolsets="write", journal=journal) as toolbox:
            with pytest.raises(ConnectError, match=r"'insert' was not sent.*The journal (at 127|in /)") as raised:
                await toolbox.call("insert", X, idempotency_key=key)
            await toolbox.call("echo", {"guest": "ana"}, idempotency_key=key)
        assert "hunter2" not in str(raised.value)
        assert "was not sent" in raised.value.for_model
    assert [seen.message["params"]["name"] for seen in proxy.calls] == ["echo"] * 2


async def test_journal_that_hangs_blocks_neither_the_loop_nor_past_the_deadline(lab, proxy, key):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        journal = f"postgresql://127.0.0.1:{silent.getsockname()[1]}/none"
        async with lab.toolkit(url=proxy.url, toolsets="write", journal=journal, timeout_seconds=1) as toolbox:
            write = asyncio.create_task(toolbox.call("insert", X, idempotency_key=key))
            await toolbox.call("echo", {"guest": "ana"})
            assert not write.done()
            with pytest.raises(ConnectError, match="did not answer within 1 s"):
                await write
    assert len(proxy.calls) == 1


async def test_killed_connections_are_replaced_even_in_the_middle_of_a_write(lab, proxy, empty_postgres, db, notes):
    def kill():
        mine = "SELECT pg_terminate_backend(pid, 1000) FROM pg_stat_activity WHERE application_name = %s"
        assert db.execute(mine, [empty_postgres.rpartition("=")[2]]).fetchall()

    async with lab.toolkit(url=proxy.url, toolsets="query", journal=empty_postgres) as toolbox:
        await asyncio.gather(*(toolbox.call("insert", X, idempotency_key=key) for key in "abcdefghijkl"))
        kill()
        write = asyncio.create_task(toolbox.call("slow-insert", {"seconds": 0.3}, idempotency_key="m"))
        await asyncio.to_thread(wait_until, lambda: len(proxy.calls) == 13)
        kill()
        await write
        assert (await toolbox.call("slow-insert", {"seconds": 0.3}, idempotency_key="m")).replayed
    assert notes() == ["x"] * 12 + ["slow"]


async def test_write_takes_two_statements_and_a_read_none(lab, engine, attempt):
    statements = []
    async with lab.toolkit(toolsets="write", journal=engine) as toolbox:
        await toolbox.call("insert", X, idempotency_key="creates the table")
        await asyncio.sleep(0.1)  # The first also starts a sweep.
        sa.event.listen(engine, "before_cursor_execute", lambda *event: statements.append(event[2].split()[0]))
        for options in ({"idempotency_key": "a"}, attempt(1), attempt(1), attempt(1)):
            await toolbox.call("insert", X, **options)
            await toolbox.call("echo", {"guest": "ana"}, **options)
    assert statements == ["INSERT", "UPDATE"] * 4


async def test_table_holds_no_key_argument_result_or_credential(lab, issuer, engine):
    token = issuer.token("ana")
    headers = {"Authorization": "Bearer opaque-secret", "X-Tenant": "tenant-secret", "login_token": token}
    async with lab.toolkit(toolsets="write", journal=engine, headers=headers) as toolbox:
        await toolbox.call("insert", {"note": "note-secret"}, idempotency_key="key-secret")
    [row] = run(engine, "SELECT * FROM toolcrib_journal")
    assert (row.tool, row.state) == ("insert", "done")
    assert "secret" not in str(row)
    assert not any(part in str(row) for part in token.split("."))


async def test_old_records_are_deleted(lab, engine, monkeypatch):
    monkeypatch.setattr(sql, "SWEEP_SECONDS", 0)
    monkeypatch.setattr(table, "GRACE_SECONDS", 0)
    async with lab.toolkit(toolsets="write", journal=engine, journal_ttl_seconds=0.2) as toolbox:
        await asyncio.gather(*(toolbox.call("insert", X, idempotency_key=key) for key in "abc"))
        await asyncio.sleep(0.2)
    async with lab.toolkit(toolsets="write", journal=engine) as toolbox:
        await toolbox.call("insert", X, idempotency_key="d")
    wait_until(lambda: run(engine, "SELECT count(*) FROM toolcrib_journal") == [(1,)])


async def test_newer_format_is_refused_by_name(lab, engine, notes):
    run(engine, "CREATE TABLE toolcrib_journal_format AS SELECT 2 AS version")
    async with lab.toolkit(toolsets="write", journal=engine) as toolbox:
        with pytest.raises(ConnectError, match="has format 2, and this toolcrib knows only 1"):
            await toolbox.call("insert", X, idempotency_key="a")
    assert notes() == []


async def test_stored_version_1_opens(lab, proxy, engine):
    dump = Path(__file__).with_name("version_1.sql").read_text()
    if engine.name == "postgresql":
        dump = dump.replace("X'", "'\\x").replace(" BLOB", " BYTEA").replace(" DOUBLE", " DOUBLE PRECISION")
    for statement in dump.split(";")[1:-2]:
        run(engine, statement)
    options = {"name": "lab", "headers": {"X-Tenant": "north", "Authorization": "Bearer opaque"}, "journal": engine}
    async with lab.toolkit(url=proxy.url, toolsets="write", **options) as toolbox:
        for note, given in {
            "Zoë": {"idempotency_key": "order-17"},
            "in a run": {"position": Position("run", "first", "call")},
        }.items():
            assert (await toolbox.call("insert", {"note": note}, **given)).rows == [{"note": note}]
        with pytest.raises(OutcomeUnknownError):
            await toolbox.call("insert", {"note": "lost"}, idempotency_key="order-18")
        with pytest.raises(RefusedError, match='"in a run"}: done'):
            await toolbox.call("insert", X, position=Position("run", "second"))
    assert proxy.calls == []


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        *[({"journal": url}, "must look like") for url in ("journal.db", "", "mysql://me:hunter2@db/x", "a:hunter2@:")],
        *[({"journal": url}, "needs a file") for url in ("sqlite://", "sqlite:///:memory:")],
        *[({"journal": given}, "URL or a sync Engine") for given in (True, Path("journal.db"), {"url": "x"})],
        *[({"journal_ttl_seconds": ttl}, "above 0") for ttl in (0, "60", float("nan"))],
    ],
)
def test_bad_option_is_refused_at_once(options, problem):
    with pytest.raises(ValueError, match=problem) as raised:
        MCPToolbox("http://127.0.0.1:1", **options)
    assert "hunter2" not in str(raised.value)


async def test_key_that_is_used_again_after_it_expired_survives_a_sweep(lab, empty, engine, notes):
    async with lab.toolkit(toolsets="write", journal=engine, journal_ttl_seconds=0.05) as toolbox:
        await toolbox.call("insert", {"note": "yesterday"}, idempotency_key="a")
    await asyncio.sleep(0.1)
    for worker in (engine, empty):
        async with lab.toolkit(toolsets="write", journal=worker) as toolbox:
            await toolbox.call("insert", X, idempotency_key="a")
        run(engine, f"DELETE FROM toolcrib_journal WHERE expires < {time.time()}")
    assert notes() == ["yesterday", "x"]


async def test_engine_that_begins_its_own_transactions(lab, tmp_path, notes):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/journal.db")
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    async with lab.toolkit(toolsets="write", journal=engine) as toolbox:
        for _ in range(3):
            await toolbox.call("insert", X, idempotency_key="a")
    engine.dispose()
    assert notes() == ["x"]


async def test_tables_that_were_dropped_are_made_again(lab, engine, notes):
    async with lab.toolkit(toolsets="write", journal=engine) as toolbox:
        await toolbox.call("insert", X, idempotency_key="a")
        await asyncio.sleep(0.1)
        for name in ("toolcrib_journal_format", "toolcrib_journal"):
            run(engine, f"DROP TABLE {name}")
        await toolbox.call("insert", X, idempotency_key="b")
    assert notes() == ["x", "x"]
