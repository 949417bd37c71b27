"""Each kind of source, behind a real Toolbox with a tool to `list` notes and one to `add` them."""

import asyncio
import json
import sqlite3
from contextlib import ExitStack, closing
from functools import cache
from types import SimpleNamespace
from urllib.parse import urlsplit

import psycopg
import pymongo
import pymysql
import pytest
import redis
from aiohttp import web

from tests.sources import servers
from tests.support.background import serve
from tests.support.lab import lab, param
from tests.support.link import link_to

NOTE = param("note")


def tool(name, kind, reads=False, **more):
    described = {"kind": "tool", "name": name, "type": kind, "source": "db", "description": name}
    return described | more | ({"annotations": {"readOnlyHint": True}} if reads else {})


def sql(source, mark, connection, link=None, **more):
    """Return what a test knows of a source. `stored` and `clear` go straight to the database."""

    def run(statement):
        with closing(connection.cursor()) as cursor:
            cursor.execute(statement)
            return [note for (note,) in cursor.fetchall()] if cursor.description else None

    run("CREATE TABLE IF NOT EXISTS jottings (note varchar(200) CHECK (note NOT LIKE 'bad%'))")
    kind = f"{source['type']}-sql"
    tools = [
        tool("list", kind, True, statement="SELECT note FROM jottings"),
        tool("add", kind, statement=f"INSERT INTO jottings VALUES ({mark})", parameters=[NOTE]),
        tool("run", kind, statement="{{.query}}", templateParameters=[param("query")]),
    ]
    stored, clear = lambda: run("SELECT note FROM jottings"), lambda: run("DELETE FROM jottings")
    return SimpleNamespace(source=source, tools=tools, stored=stored, clear=clear, link=link, **more)


def postgresql(stack, folder, request):
    env, url = request.getfixturevalue("database_env"), request.getfixturevalue("hotel").database_url
    link = stack.enter_context(link_to(int(env["DB_PORT"])))
    login = {"user": env["DB_USER"], "password": env["DB_PASSWORD"], "database": env["DB_NAME"]}
    source = {"type": "postgres", "host": "127.0.0.1", "port": str(link.port), **login}
    return sql(source, "$1", stack.enter_context(psycopg.connect(url, autocommit=True)), link)


def mariadb(stack, folder, request):
    port = stack.enter_context(servers.mariadb(folder))
    connection = stack.enter_context(pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True))
    connection.query("CREATE DATABASE lab CHARACTER SET utf8mb4")
    connection.select_db("lab")
    link = stack.enter_context(link_to(port))
    source = {"type": "mysql", "host": "127.0.0.1", "port": str(link.port), "user": "root", "database": "lab"}
    return sql(source, "?", connection, link)


def sqlite(stack, folder, request):
    connection = stack.enter_context(closing(sqlite3.connect(folder / "lab.db", isolation_level=None)))
    return sql({"type": "sqlite", "database": str(folder / "lab.db")}, "?", connection)


def redis_(stack, folder, request):
    port = stack.enter_context(servers.redis(folder))
    client, link = stack.enter_context(redis.Redis("127.0.0.1", port)), stack.enter_context(link_to(port))
    client.hset("hash", "a", "2")
    tools = [
        tool("list", "redis", True, commands=[["LRANGE", "notes", "0", "-1"]]),
        tool("add", "redis", commands=[["RPUSH", "notes", "$note"]], parameters=[NOTE]),
        tool("reject", "redis", commands=[["RPUSH", "hash", "$note"]], parameters=[NOTE]),
        tool("half", "redis", commands=[["RPUSH", "notes", "$note"], ["RPUSH", "hash", "x"]], parameters=[NOTE]),
        tool("get", "redis", True, commands=[["GET", "$note"]], parameters=[NOTE]),
    ]
    return SimpleNamespace(
        source={"type": "redis", "address": [f"127.0.0.1:{link.port}"]},
        tools=tools,
        stored=lambda: [note.decode() for note in client.lrange("notes", 0, -1)],
        clear=lambda: client.delete("notes"),
        link=link,
        client=client,
    )


def mongodb(stack, folder, request):
    port = stack.enter_context(servers.mongodb(folder))
    client, link = stack.enter_context(pymongo.MongoClient("127.0.0.1", port)), stack.enter_context(link_to(port))
    notes = client.lab.create_collection("notes", validator={"note": {"$not": {"$regex": "^bad"}}})
    where = {"database": "lab", "collection": "notes"}
    everything = {"filterPayload": "{}", "filterParams": []}
    copy = json.dumps([{"$project": {"_id": 0, "note": "copy"}}, {"$merge": "notes"}])
    tools = [
        tool("list", "mongodb-find", **where, **everything, projectPayload='{"_id": 0}', limit=1000),
        tool("first", "mongodb-find-one", **where, **everything),
        tool("add", "mongodb-insert-one", **where, canonical=False),
        tool("add-many", "mongodb-insert-many", **where, canonical=False),
        tool("wipe", "mongodb-delete-many", **where, **everything),
        tool("copy", "mongodb-aggregate", **where, pipelinePayload=copy, pipelineParams=[]),
    ]
    return SimpleNamespace(
        source={
            "type": "mongodb",
            "uri": f"mongodb://127.0.0.1:{link.port}/?directConnection=true&serverSelectionTimeoutMS=300",
        },
        tools=tools,
        stored=lambda: [each.get("note") for each in notes.find()],
        clear=lambda: notes.delete_many({}),
        link=link,
        client=client,
    )


def http(stack, folder, request):
    notes = []

    async def handle(request):
        if request.method == "GET":
            return web.json_response([{"note": note} for note in notes])
        note = request.query["note"]
        if note.startswith("bad"):
            return web.Response(status=422, text=note)
        notes.append(note)
        await asyncio.sleep(2 * (note == "slow"))
        return web.json_response({"note": note}, status=int(note) if note.isdigit() else 201)

    link = stack.enter_context(link_to(urlsplit(stack.enter_context(serve(handle))).port))
    source = {
        "type": "http",
        "baseUrl": f"http://127.0.0.1:{link.port}",
        "timeout": "1s",
        "allowedIpRanges": ["127.0.0.1"],
    }
    tools = [
        tool("list", "http", True, method="GET", path="/notes"),
        tool("add", "http", method="POST", path="/notes", queryParams=[NOTE]),
    ]
    return SimpleNamespace(source=source, tools=tools, stored=notes.copy, clear=notes.clear, link=link)


KINDS = {each.__name__.strip("_"): each for each in (postgresql, mariadb, sqlite, redis_, mongodb, http)}


@pytest.fixture(scope="session")
def sources(request, tmp_path_factory):
    """Returns the source of a kind, and starts it on first use."""
    with ExitStack() as stack:

        @cache
        def start(kind):
            source = KINDS[kind](stack, tmp_path_factory.mktemp(kind), request)
            entries = [{"kind": "source", "name": "db", **source.source}, *source.tools]
            source.kind, source.lab = kind, stack.enter_context(lab(tmp_path_factory.mktemp("toolbox"), {}, entries))
            return source

        yield start


@pytest.fixture(params=KINDS)
def source(request, sources):
    source = sources(request.param)
    source.clear()
    yield source
    if source.link:
        source.link.fatal = None
        source.link.up()
