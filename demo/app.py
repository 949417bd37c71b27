"""AgentOS serving the assistant and the workflow. The guest is the subject of a verified JWT."""

import secrets
import socket
import time

import jwt
import sqlalchemy
import uvicorn
from agno.db.postgres import PostgresDb
from agno.models.base import Model
from agno.os import AgentOS
from agno.os.authz import Authorization
from fastapi import FastAPI

from demo.agent import POLICY, hotel_agent
from demo.workflow import booking_workflow
from toolcrib import MCPToolbox


def hotel_app(url: str, database_url: str, model: Model, key: str) -> FastAPI:
    engine = sqlalchemy.create_engine(sqlalchemy.make_url(database_url).set(drivername="postgresql+psycopg"))
    db = PostgresDb(db_engine=engine)
    # All guests share the toolkits.
    return AgentOS(
        agents=[hotel_agent(MCPToolbox(url, **POLICY), model, db)],
        workflows=[booking_workflow(url, model, db)],
        db=db,
        authorization=Authorization(verification_keys=[key], algorithm="HS256"),
        user_isolation=True,  # Otherwise one guest could read another's sessions.
        telemetry=False,
    ).get_app()


def token_for(guest: str, key: str) -> str:
    """Stand in for an identity provider."""
    scopes = ["agents:run", "workflows:run", "sessions:read"]
    return jwt.encode({"sub": guest, "scopes": scopes, "exp": int(time.time()) + 12 * 3600}, jwt.Key.load(key, "HS256"))


def serve(url: str, database_url: str, model: Model, listener: socket.socket) -> None:
    key = secrets.token_urlsafe(32)
    app = hotel_app(url, database_url, model, key)
    host, port = listener.getsockname()
    for guest in ("alice", "bob", "maria"):
        print(f"{guest.upper()}={token_for(guest, key)}")
    print(
        f"curl -s http://{host}:{port}/agents/concierge/runs -F stream=false -F 'message=What have I booked?' "
        f"-H 'Authorization: Bearer {token_for('alice', key)}'"
    )
    print("The workflow is at /workflows/search-and-book/runs. Ctrl-C stops the app.", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
