import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit
from uuid import uuid4

import httpx
import psycopg
import pytest
from hypothesis import settings

from demo.stack import free_port, hotel_stack, load_hotels
from tests.support import issuer as oidc
from tests.support import lab as labs
from tests.support import sample_server
from tests.support.model import scripted_model
from tests.support.proxy import proxy_to
from toolcrib._cli import main

os.environ.update(
    AGNO_TELEMETRY="false", NO_GCE_CHECK="true", OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false"
)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

NEED_MCP_2 = {"adapters", "agno", "demo", "server", "test_docs.py", "test_mcp_tools.py", "test_migrating.py"}
NEED_MCP_2 |= {"test_answers.py", "test_every_way.py", "test_recognition.py", "test_sessions.py", "test_evaluation.py"}


def pytest_addoption(parser):
    parser.addoption("--docker", action="store_true", help="run the hotel stack with Docker Compose")
    parser.addoption("--interop", action="store_true", help="also test against other projects' software (needs Node)")
    parser.addoption("--sources", action="store_true", help="also test on MariaDB, SQLite, Redis, MongoDB and HTTP")
    parser.addoption("--mcp-1", action="store_true", help="leave out what needs mcp 2, for a run with mcp 1.x")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """With mcp 1.x, a test may end in our own refusal of what needs mcp 2, and in nothing else."""
    report = yield
    if item.config.getoption("--mcp-1") and report.failed and "needs mcp 2.4" in f"{report.longrepr}{report.sections}":
        report.outcome, report.wasxfail = "skipped", "It needs mcp 2."
    return report


def pytest_ignore_collect(collection_path, config):
    name = collection_path.name
    if config.getoption("--mcp-1") and name in NEED_MCP_2:
        return True
    return (name in ("interop", "sources") and not config.getoption(f"--{name}")) or None


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def docker_compose_file():
    return str(Path(__file__).parents[1] / "docker-compose.yml")


@pytest.fixture(scope="session")
def hotel(request):
    """The hotel stack: Toolbox at `url`, PostgreSQL at `database_url`."""
    if not request.config.getoption("--docker"):
        with hotel_stack() as stack:
            yield SimpleNamespace(url=stack.url, database_url=stack.postgres.url)
        return
    services = request.getfixturevalue("docker_services")
    url = f"http://127.0.0.1:{services.port_for('toolbox', 5001)}"

    def ready():
        try:
            return httpx.get(f"{url}/healthz", trust_env=False).is_success
        except httpx.TransportError:
            return False

    services.wait_until_responsive(ready, timeout=60, pause=0.2)
    port = services.port_for("db", 5432)
    yield SimpleNamespace(
        url=url, database_url=f"postgresql://toolbox_user:toolbox_password@127.0.0.1:{port}/toolbox_db"
    )


@pytest.fixture
def hotel_db(hotel):
    """A connection to freshly seeded hotels."""
    load_hotels(hotel.database_url)
    with psycopg.connect(hotel.database_url, autocommit=True) as connection:
        yield connection


@pytest.fixture(scope="session")
def database_env(hotel):
    with psycopg.connect(hotel.database_url, autocommit=True) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS notes (note text)")
    url = urlsplit(hotel.database_url)
    values = [url.hostname, str(url.port), url.path[1:], url.username, url.password]
    return dict(zip(["DB_HOST", "DB_PORT", "DB_NAME", "DB_USER", "DB_PASSWORD"], values, strict=True))


@pytest.fixture
def db(hotel, database_env):
    """A connection to the lab's database, with no notes in it."""
    with psycopg.connect(hotel.database_url, autocommit=True) as connection:
        connection.execute("TRUNCATE notes")  # So that rows come back in the order they went in.
        yield connection


@pytest.fixture
def notes(db):
    """Returns the notes that the lab's `insert` has stored."""
    return lambda: [note for (note,) in db.execute("SELECT note FROM notes")]


@pytest.fixture(scope="session")
def journal_url(hotel):
    """A journal in PostgreSQL, which tests share as workers would."""
    return hotel.database_url


@pytest.fixture(params=["memory", "postgresql", "sqlite"])
def journal(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("journal_url")
    return f"sqlite:///{tmp_path}/journal.db" if request.param == "sqlite" else None


@pytest.fixture
def key():
    """An idempotency key that no other test has used."""
    return f"order-{uuid4().hex}"


@pytest.fixture(scope="session")
def issuer():
    with oidc.issuer() as provider:
        yield provider


@pytest.fixture(scope="session")
def lab(tmp_path_factory, database_env, issuer):
    """A shared Toolbox with every tool of `support/lab.py`."""
    entries = [labs.auth_service(issuer), *labs.PLAIN, *labs.GUARDED, *labs.LIBRARY]
    with labs.lab(tmp_path_factory.mktemp("lab"), database_env, entries) as shared:
        yield shared


@pytest.fixture
def own_lab(tmp_path, database_env):
    """Starts a Toolbox that a test may stop or reconfigure."""
    with ExitStack() as stack:
        yield lambda entries=labs.PLAIN, env=database_env, **options: stack.enter_context(
            labs.lab(tmp_path, env, entries, **options)
        )


@pytest.fixture
def proxy(lab):
    with proxy_to(lab.url) as running:
        yield running


@pytest.fixture(params=labs.WAYS)
def way(request):
    return request.param


@pytest.fixture(params=labs.HTTP_WAYS)
def http_way(request):
    return request.param


@pytest.fixture(scope="session")
def sample_http():
    with sample_server.running("http", free_port()) as url:
        yield url


@pytest.fixture(scope="session")
def sample_sse():
    with sample_server.running("sse", free_port()) as url:
        yield url


@pytest.fixture
def model():
    with scripted_model() as scripted:
        yield scripted


@pytest.fixture
def toolcrib(capsys, monkeypatch, request):
    """Runs the command in this process. With `columns`, its output goes to a terminal that wide."""

    def run(*words, columns=None):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["toolcrib", *map(str, words)])
            if columns:
                patch.setenv("COLUMNS", str(columns))
                patch.setattr(sys.stdout, "isatty", lambda: True)
            with pytest.raises(SystemExit) as ended:
                main()
        out, err = capsys.readouterr()
        request.node.add_report_section("call", "stderr", err)  # So that a failure shows it.
        return SimpleNamespace(status=ended.value.code, out=out, err=err)

    return run


@pytest.fixture
def config(tmp_path):
    def write(**servers):
        path = tmp_path / "mcp.json"
        path.write_text(json.dumps({"mcpServers": servers}))
        return path

    return write
