import subprocess
import sys

import pytest

from tests.support import lab as labs
from tests.support.lab import param, tool, toolset

CUSTOMER = """SELECT 'Ana' AS name, 'ana@x.test' AS "Email", '{"card": "4242", "tier": 1}'::jsonb AS profile"""
REFUND = "INSERT INTO notes VALUES ($1::int) RETURNING note, 'ana@x.test' AS email"
SUPPORT = [
    tool("customer", CUSTOMER),
    tool("miscast", "SELECT 'ana@x.test'::text::int"),
    tool("refund", REFUND, param("amount", "integer"), writes=True),
    tool("purge", "INSERT INTO notes VALUES ('purged')", writes=True),
    tool("orders", "SELECT $1::text AS tenant", param("tenant_id")),
    tool("invoices", "SELECT $1::text AS tenant", param("tenantId")),
    tool("by-state", "SELECT $1::text AS state", param("state"), writes=True),
]


@pytest.fixture(scope="session")
def support(tmp_path_factory, database_env):
    """A support desk's Toolbox. Its `lock` has every tool as it is, but `purge` not at all."""
    folder, names = tmp_path_factory.mktemp("support"), [each["name"] for each in SUPPORT]
    with labs.lab(folder, database_env, [*SUPPORT, toolset("support", *names)]) as lab:
        lab.lock = folder / "tools.lock"
        chosen = [word for name in names if name != "purge" for word in ("--tool", name)]
        subprocess.run([sys.executable, "-m", "toolcrib", "lock", lab.url, "--file", lab.lock, *chosen], check=True)
        yield lab
