import json
import subprocess
import sys
import time

import jwt
import pytest
from mcp.server.auth.provider import AccessToken

from demo.stack import free_port
from tests.server.serving import HELLO, answer, connected, http, listening, running
from tests.support import issuer as oidc
from tests.support.background import wait_until
from toolcrib import MCPServer
from toolcrib.server import Context, JWTVerifier


def whoami(context: Context) -> str:
    return f"{context.user_id} {context.user.claims['email']}"


def bearer(token):
    return {"authorization": f"Bearer {token}"}


async def test_only_a_good_token_gets_in(issuer):
    good = {"iss": issuer.url, "aud": "lab", "sub": "ana", "exp": int(time.time()) + 60}
    faults = [
        {"aud": "other"},
        {"iss": "https://other.test"},
        {"exp": int(time.time()) - 1},
        {"exp": None},
        {"sub": None},
    ]
    claims = [{name: value for name, value in (good | fault).items() if value} for fault in faults]
    bad = [issuer.sign(each) for each in claims]
    bad += [oidc.Issuer().sign(good, kid) for kid in ("one", "two")]
    bad += [
        jwt.encode(good, None, "none"),
        jwt.encode(good, jwt.Key.load("x" * 32, "HS256"), headers={"kid": "one"}),
        "junk",
    ]
    server = MCPServer("test", tools=[whoami], token_verifier=JWTVerifier(issuer.url + "/", "lab"))
    async with running(server) as url, http() as web:
        replies = [await web.post(url, json=HELLO, headers=headers) for headers in [{}, *map(bearer, bad)]]
        assert {reply.status_code for reply in replies} == {401}
        async with connected(url, headers=bearer(issuer.token("ana"))) as client:
            assert await answer(client, "whoami") == "ana ana"
        session = (await web.post(url, json=HELLO, headers=bearer(issuer.token("ana")))).headers["mcp-session-id"]
        ping, as_bob = {"jsonrpc": "2.0", "id": 2, "method": "ping"}, bearer(issuer.token("bob"))
        assert (await web.post(url, json=ping, headers=as_bob | {"mcp-session-id": session})).status_code == 404


async def test_new_key_is_fetched_and_an_outage_keeps_the_old(monkeypatch):
    monkeypatch.setattr("toolcrib.server._login.PAUSE_SECONDS", 0)
    monkeypatch.setattr("toolcrib.server._login.KEYS_SECONDS", 0)
    with oidc.issuer() as issuer:
        verifier, old = JWTVerifier(issuer.url, "lab"), issuer.token("ana")
        assert await verifier.verify_token(old)
        issuer.key = oidc.Issuer().key
        assert await verifier.verify_token(old) is None
    assert (await verifier.verify_token(issuer.token("bob"))).subject == "bob"


async def test_client_is_told_where_to_log_in(issuer):
    audience = "https://tools.example.com/mcp"
    async with running(MCPServer("test", token_verifier=JWTVerifier(issuer.url, audience))) as url, http() as web:
        path = "/.well-known/oauth-protected-resource/mcp"
        assert f"https://tools.example.com{path}" in (await web.post(url, json=HELLO)).headers["www-authenticate"]
        about = (await web.get(url.removesuffix("/mcp") + path)).json()
    assert about == {"resource": audience, "authorization_servers": [issuer.url]}


async def test_any_of_the_sdks_verifiers_will_do():
    class Keys:
        async def verify_token(self, token):
            return (
                AccessToken(token=token, client_id="ci", scopes=[], claims={"email": "-"}) if token == "key" else None
            )

    server = MCPServer("test", tools=[whoami], token_verifier=Keys())
    async with running(server) as url, connected(url, headers=bearer("key")) as client:
        assert await answer(client, "whoami") == "ci -"
    with pytest.raises(ValueError, match="needs HTTP"):
        await server.run_stdio()


async def test_off_loopback_is_refused_before_it_listens():
    with pytest.raises(ValueError, match="Give the server a token_verifier"):
        await MCPServer("test").run_http("0.0.0.0", 0)
    with pytest.raises(ValueError, match="https"):
        JWTVerifier("http://issuer.test", "lab")


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["--http", "0.0.0.0:0"], "Give --issuer and --audience, or say --login-in-front"),
        (["--http", "0", "--issuer", "https://a.test"], "go together"),
        (["--http", "0", "--bind-claim", "guest=sub"], "--bind-claim needs them"),
        (["--issuer", "https://a.test", "--audience", "a"], "needs --http"),
    ],
)
def test_command_refuses(lab, words, problem):
    command = [sys.executable, "-m", "toolcrib", "serve", lab.url, "--toolset", "read", *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, problem in done.stderr) == (2, True)


async def test_command_binds_a_claim_and_audits(lab, issuer):
    port, login = free_port(), ["--issuer", issuer.url, "--audience", "lab", "--bind-claim", "guest=email"]
    command = [sys.executable, "-m", "toolcrib", "serve", lab.url, "--toolset", "read", "--http", str(port), *login]
    with subprocess.Popen([*command, "--audit", "--hide-column", "note"], stderr=subprocess.PIPE) as server:  # noqa: ASYNC220
        try:
            wait_until(lambda: listening(port), 30)
            async with connected(f"http://127.0.0.1:{port}/mcp", headers=bearer(issuer.token("ana"))) as client:
                assert await answer(client, "echo") == '{"guest":"ana"}'
        finally:
            server.terminate()
            log = server.communicate(timeout=30)[1]
    assert [json.loads(line)["user"] for line in log.splitlines() if line.startswith(b"{")] == ["ana"]


async def test_served_agent_runs_as_the_verified_user(issuer):
    class Agent:
        async def arun(self, input, **options):
            return options["user_id"]

    server = MCPServer("test", agents={"desk": Agent()}, token_verifier=JWTVerifier(issuer.url, "lab"))
    async with running(server) as url, connected(url, headers=bearer(issuer.token("ana"))) as client:
        assert await answer(client, "desk", {"input": "Hello."}) == "ana"
