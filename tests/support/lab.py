"""A Toolbox configuration full of awkward tools, for the real server."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2

from demo.stack import Toolbox, toolbox, toolbox_binary
from tests.support.background import wait_until
from toolcrib import MCPToolbox
from toolcrib._core.loops import run_sync

HTTP_WAYS = ["direct", "direct-legacy", "sdk", "sdk-legacy", "sse"]
WAYS = [*HTTP_WAYS, "stdio"]
ODD_NAMES = ["from", "check-in", "self", "tool_name", "team", "agent", "config", "context"]
LONG = "a-very-long-name-" * 5

SOURCE = {
    "kind": "source",
    "name": "db",
    "type": "postgres",
    "host": "${DB_HOST}",
    "port": "${DB_PORT}",
    "database": "${DB_NAME}",
    "user": "${DB_USER}",
    "password": "${DB_PASSWORD}",
}


def param(name, kind="string", **more):
    return {"name": name, "type": kind, "description": f"The {name}.", **more}


def tool(name, statement, *parameters, writes=False, **more):
    described = {"description": f"The {name} tool.", "statement": statement, "parameters": list(parameters)}
    hints = {} if writes else {"annotations": {"readOnlyHint": True}}
    return {"kind": "tool", "name": name, "type": "postgres-sql", "source": "db", **described, **hints, **more}


def toolset(name, *tools, **more):
    return {"kind": "group" if more else "toolset", "name": name, "tools": list(tools), **more}


def auth_service(issuer, **more):
    service = {"kind": "authService", "name": "login", "type": "generic"}
    return service | {"audience": "lab", "authorizationServer": issuer.url, **more}


ROWS = tool("rows", "SELECT g AS id, 'row ' || g AS name FROM generate_series(1, $1::int) g", param("n", "integer"))
ECHO = tool("echo", "SELECT $1::text AS guest, $2::text AS note", param("guest"), param("note", required=False))
INSERT = tool("insert", "INSERT INTO notes (note) VALUES ($1) RETURNING note", param("note"), writes=True)
SECONDS = param("seconds", "float")

PLAIN = [
    ROWS,
    ECHO,
    INSERT,
    tool("sql", "{{.query}}", templateParameters=[param("query")]),
    tool("sleep", "SELECT pg_sleep($1)::text AS slept", SECONDS),
    tool("slow-insert", "INSERT INTO notes SELECT 'slow' FROM pg_sleep($1)", SECONDS, writes=True),
    tool("touch", "UPDATE notes SET note = note", writes=True, annotations={"idempotentHint": True}),
    tool("wipe", "DELETE FROM notes", writes=True),
    tool(
        "odd-names",
        "SELECT " + ", ".join(f'${i}::text AS "{name}"' for i, name in enumerate(ODD_NAMES, 1)),
        *map(param, ODD_NAMES),
    ),
    tool(
        "shapes",
        "SELECT $1::bigint[] AS list, $2::jsonb AS map, $3::bigint AS size, $4::float8 AS ratio",
        param("list", "array", items=param("item", "integer")),
        param("map", "map"),
        param("size", "integer", default=7),
        param("ratio", "float", required=False),
    ),
    *(tool(name, f"SELECT '{name}' AS name") for name in ["a.b", "a_b", "1st", LONG + "x", LONG + "y"]),
    toolset("read", "rows", "echo"),
    toolset("write", "insert", "echo"),
    toolset("query", "sql", "sleep", "slow-insert", "touch", "insert", "rows"),
    toolset("odd", "odd-names", "shapes"),
    toolset("names", "a.b", "a_b", "1st", LONG + "x", LONG + "y"),
    toolset("admin", "wipe"),
]
GUARDED = [
    tool("members-only", "SELECT 'welcome' AS greeting", authRequired=["login"]),
    tool("whoami", "SELECT $1::text AS email", param("email", authServices=[{"name": "login", "field": "email"}])),
    tool("tenant", "SELECT $1::text AS tenant, $2::text AS q", param("tenant", secure=True), param("q")),
    tool("pin", "SELECT $1::int AS pin", param("pin", "integer", secure=True)),
    toolset("private", "members-only", "whoami", "echo"),
    toolset("secure", "tenant", "pin", "rows"),
]
LIBRARY = [
    {
        "kind": "prompt",
        "name": "greet",
        "description": "A greeting.",
        "messages": [{"content": "Hello {{.who}}"}],
        "arguments": [{"name": "who", "description": "Whom to greet."}],
    },
    {"kind": "resource", "name": "rules", "type": "text", "description": "House rules.", "text": "No pets."},
    toolset("library", "rows", prompts=["greet"], resources=["rules"]),
]


def write_config(path, entries):
    """Replace the file in one step, so that a hot reload never sees half of it."""
    entries = entries if entries and entries[0]["kind"] == "source" else [SOURCE, *entries]
    lines = ("\n".join(f"{key}: {json.dumps(value)}" for key, value in entry.items()) for entry in entries)
    draft = path.with_suffix(".draft")
    draft.write_text("\n---\n".join(lines))
    draft.replace(path)


@dataclass
class Lab:
    server: Toolbox
    config: Path
    env: dict

    @property
    def url(self):
        return self.server.url

    def address(self, way, url=None):
        """Return the options that reach this server in one of the `WAYS`."""
        if way == "stdio":
            command = [toolbox_binary(), "--stdio", "--disable-version-check", "--config", str(self.config)]
            return {"command": command, "env": self.env}
        options = {"url": url or self.url}
        if way.startswith("sdk"):
            options["auth"] = httpx2.Auth()  # Any `auth` takes the SDK's connection.
        if way.endswith("legacy"):
            options["protocol_mode"] = "legacy"
        if way == "sse":
            options["transport"] = "sse"
        return options

    def toolkit(self, way="direct", url=None, **options):
        return MCPToolbox(**self.address(way, url), **options)

    def reload(self, entries, marker="reloaded"):
        """Rewrite the configuration, and wait until the server has it."""
        write_config(self.config, [*entries, toolset(marker, entries[0]["name"])])
        with MCPToolbox(self.url) as probe:
            wait_until(lambda: marker in run_sync(probe.list_toolsets()))


@contextmanager
def lab(folder, env, entries, **options):
    config = folder / "lab.yaml"
    write_config(config, entries)
    with toolbox(config, env, **options) as server:
        yield Lab(server, config, dict(env))
