import asyncio
import logging
import traceback
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from demo.stack import free_port
from tests.support import lab as labs
from tests.support.proxy import proxy_to
from toolcrib import ArgumentError, AuthError, ConnectError, MCPToolbox, SelectionError, ToolcribError, ToolError
from toolcrib._core.versions import needs_mcp_2
from toolcrib._wire.request import Request

MARKER = "s3cr3t-marker"


@pytest.fixture
def guarded_lab(own_lab, issuer):
    """A server that wants a bearer token for every request."""
    port = free_port()
    entries = [labs.auth_service(issuer, mcpEnabled=True), *labs.PLAIN, *labs.GUARDED]
    return own_lab(entries, port=port, args=[f"--toolbox-url=http://127.0.0.1:{port}"])


async def test_overlapping_users_each_act_as_themselves(lab, proxy, issuer, http_way):
    tokens = {f"user{n}": issuer.token(f"user{n}") for n in range(100)}
    toolbox = lab.toolkit(
        http_way,
        proxy.url,
        toolsets="private",
        auth_token_getters={"login": lambda user: tokens.get(user)},
        bound_params={"guest": lambda user: user},
        header_provider=lambda user: {"X-User": user},
        max_connections=8,
    )

    async def visit(user):
        email, guest = await asyncio.gather(toolbox.call("whoami", context=user), toolbox.call("echo", context=user))
        return email.rows[0]["email"], guest.rows[0]["guest"]

    def visit_from_threads():
        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(lambda u: toolbox.call_sync("whoami", context=u).rows[0]["email"], tokens))

    async with toolbox:
        threaded, *seen = await asyncio.gather(asyncio.to_thread(visit_from_threads), *map(visit, tokens))
    assert seen == [(user, user) for user in tokens]
    assert threaded == list(tokens)
    for call in proxy.calls:
        user, params = call.headers["x-user"], call.message["params"]
        if params["name"] == "echo":
            assert params["arguments"] == {"guest": user}
            assert "login_token" not in call.headers
        else:
            assert call.headers["login_token"] == tokens[user]
    assert len(proxy.peers) <= 30


@pytest.mark.parametrize("way", ["direct", "direct-legacy", "sse", "auth"])
async def test_server_wide_token_is_on_every_request(guarded_lab, issuer, way):
    needs_mcp_2("OAuth")
    from mcp.client.oauth import BearerAuth

    lab = guarded_lab
    with pytest.raises(AuthError, match="401"):
        await lab.toolkit(way, toolsets="private").connect()
    if way == "auth":
        toolbox = MCPToolbox(lab.url, "private", auth=BearerAuth(issuer.token("ada")))
    else:
        provider = lambda user: {"Authorization": f"Bearer {issuer.token(user or 'service')}"}  # noqa: E731
        toolbox = lab.toolkit(way, toolsets="private", header_provider=provider)
    async with toolbox:
        assert (await toolbox.call("whoami", context="ada")).rows == [{"email": "ada"}]
        lab.server.stop()
        lab.server.start()
        await toolbox.connect(force=True)
        assert (await toolbox.call("members-only", context="ada")).rows == [{"greeting": "welcome"}]


@pytest.mark.parametrize("tool", ["members-only", "whoami"])
async def test_expired_token_fails_alone_and_a_new_one_works(lab, proxy, issuer, http_way, tool):
    tokens = [issuer.token("ada", lifetime=-600), f"Bearer {issuer.token('ada')}\n"]
    getters = {"login": lambda: tokens.pop(0)}
    async with lab.toolkit(http_way, proxy.url, toolsets=["private", "query"], auth_token_getters=getters) as toolbox:
        calls = [toolbox.call("sleep", {"seconds": 0.1}), toolbox.call(tool), toolbox.call("echo", {"guest": "bob"})]
        slept, refused, echoed = await asyncio.gather(*calls, return_exceptions=True)
        assert isinstance(refused, AuthError)
        assert len(slept.rows) == len(echoed.rows) == 1
        assert len((await toolbox.call(tool)).rows) == 1
    assert len(proxy.calls) == 4


@pytest.mark.parametrize("way", ["direct", "sdk", "stdio"])
async def test_secure_parameter_is_supplied_and_hidden(lab, way):
    async with lab.toolkit(way, toolsets="secure", secure_params={"tenant": lambda c: c, "pin": 7}) as toolbox:
        assert list(toolbox.functions["tenant"].parameters["properties"]) == ["q"]
        assert (await toolbox.call("tenant", {"q": "x"}, context="acme")).rows == [{"tenant": "acme", "q": "x"}]
        assert len((await toolbox.call("rows", {"n": 1})).rows) == 1


@pytest.mark.parametrize(("tool", "name"), [("echo", "guest"), ("whoami", "email"), ("tenant", "tenant")])
async def test_model_cannot_set_a_hidden_parameter(lab, proxy, tool, name):
    bindings = {"bound_params": {"guest": "a"}, "auth_token_getters": {"login": "b"}, "secure_params": {"tenant": "c"}}
    async with lab.toolkit(url=proxy.url, toolsets=["private", "secure"], **bindings) as toolbox:
        schema = toolbox.functions[tool].parameters
        assert name not in [*schema["properties"], *schema["required"]]
        with pytest.raises(ArgumentError, match=f"no parameter '{name}'"):
            await toolbox.call(tool, {name: "mallory"})
    assert proxy.calls == []


async def test_secure_name_is_bound_where_it_is_an_ordinary_parameter(own_lab):
    lab = own_lab([labs.ECHO, labs.tool("safe", "SELECT $1::text", labs.param("guest", secure=True))])
    async with lab.toolkit(secure_params={"guest": "ada"}) as toolbox:
        assert (await toolbox.call("echo")).rows[0]["guest"] == "ada"
        with pytest.raises(ArgumentError):
            await toolbox.call("echo", {"guest": "mallory"})


def broken(context):
    if context:
        raise RuntimeError(MARKER)


@pytest.mark.parametrize("provider", [broken, lambda: None])
@pytest.mark.parametrize(
    ("tool", "option", "key"),
    [
        ("echo", "bound_params", "guest"),
        ("whoami", "auth_token_getters", "login"),
        ("pin", "secure_params", "pin"),
        ("echo", "headers", "X-User"),
        ("echo", "header_provider", None),
    ],
)
async def test_failed_provider_stops_the_call(lab, proxy, caplog, provider, tool, option, key):
    options = {option: {key: provider} if key else provider}
    async with lab.toolkit(url=proxy.url, toolsets=["private", "secure"], **options) as toolbox:
        with pytest.raises(AuthError, match=f"{option}.*nothing was sent") as caught:
            await toolbox.call(tool, context="ada")
    assert proxy.calls == []
    assert MARKER not in shown(caught.value) + caplog.text


async def test_only_the_providers_that_a_tool_needs_run(lab):
    options = {"bound_params": {"guest": broken}, "auth_token_getters": {"login": broken}}
    async with lab.toolkit(toolsets=["private", "read"], **options) as toolbox:
        assert len((await toolbox.call("rows", {"n": 1}, context="ada")).rows) == 1


async def test_header_cannot_smuggle_another(lab, proxy, http_way):
    provider = lambda user: {"X-User": user}  # noqa: E731
    async with lab.toolkit(http_way, proxy.url, toolsets="read", header_provider=provider) as toolbox:
        with pytest.raises(AuthError, match="line break"):
            await toolbox.call("rows", {"n": 1}, context="ada\r\nX-Admin: yes")
        await toolbox.call("rows", {"n": 1}, context="Zoë")
    assert [call.headers["x-user"] for call in proxy.calls] == ["Zoë"]


async def test_tool_without_its_credential_is_withheld_with_a_warning(lab, way, caplog):
    async with lab.toolkit(way, toolsets=["private", "secure"]) as toolbox:
        await toolbox.refresh_tools()
        assert list(toolbox.functions) == ["echo", "rows"]
        with pytest.raises(AuthError, match="needs auth_token_getters"):
            await toolbox.call("whoami")
    assert caplog.text.count("needs auth_token_getters={'login': ...}") == 2
    assert ("needs secure_params={'tenant': ...}" in caplog.text) == (way in ("direct", "sdk", "stdio"))
    with pytest.raises(SelectionError, match="needs auth_token_getters"):
        await lab.toolkit(way, tool_name="whoami").connect()


async def test_only_a_header_that_toolbox_reads_counts_as_a_tools_token(lab, issuer):
    async with lab.toolkit(toolsets="private", headers={"Authorization": "Bearer for-a-proxy"}) as toolbox:
        assert list(toolbox.withheld) == ["members-only", "whoami"]
    async with lab.toolkit(toolsets="private", headers={"Login_Token": issuer.token("ada")}) as toolbox:
        assert (await toolbox.call("whoami")).rows == [{"email": "ada"}]


@pytest.mark.parametrize(
    ("way", "options"),
    [
        ("stdio", {"auth_token_getters": {"login": "x"}}),
        ("stdio", {"headers": {"a": "b"}}),
        ("stdio", {"header_provider": dict}),
        ("stdio", {"auth": httpx2.Auth()}),
        ("sse", {"secure_params": {"tenant": "x"}}),
        ("direct-legacy", {"secure_params": {"tenant": "x"}}),
    ],
)
def test_credential_that_cannot_travel_is_refused_at_construction(lab, way, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        lab.toolkit(way, **options)


def shown(error):
    """Everything that an error reporter could reach, suppressed causes included."""
    text = ""
    while error:
        text += repr(error) + getattr(error, "for_model", "") + repr(getattr(error, "result", ""))
        text += "".join(traceback.format_exception_only(error))
        error = error.__cause__ or error.__context__
    return text


async def test_no_secret_is_shown_anywhere(lab, proxy, http_way, caplog):
    caplog.set_level(logging.DEBUG)
    url = proxy.url.replace("//", f"//ada:{MARKER}@") + f"?key={MARKER}"
    secure = {"pin": f'{MARKER}"x'} if http_way in ("direct", "sdk") else None
    options = {"auth_token_getters": {"login": MARKER}, "secure_params": secure, "headers": {"X-Key": MARKER}}
    toolbox = lab.toolkit(http_way, url, toolsets=["private", "secure", "query"], timeout_seconds=2, **options)
    text = ""
    async with toolbox:
        text += repr(toolbox) + toolbox.name + repr(toolbox.functions) + repr(vars(toolbox))
        for tool, fault in [("members-only", None), ("pin", None), ("touch", 403), ("slow-insert", "lose-reply")]:
            proxy.faults = [fault] if fault else []
            with pytest.raises(ToolcribError) as caught:
                await toolbox.call(tool)
            text += shown(caught.value)
    proxy.always = 404
    with pytest.raises(ConnectError) as caught:
        await toolbox.connect()
    assert MARKER not in text + shown(caught.value) + caplog.text
    assert all(f"key={MARKER}" in seen.path and "Basic " in seen.headers["authorization"] for seen in proxy.seen)


async def test_echoed_secure_value_is_blanked(lab):
    async with lab.toolkit(toolsets="secure", secure_params={"pin": "x9"}) as toolbox:
        with pytest.raises(ToolError, match=r'"\*\*\*" not type "integer"'):
            await toolbox.call("pin")


async def test_echoed_bound_value_is_blanked(lab):
    async with lab.toolkit(toolsets="read", bound_params={"guest": {"user": "ada"}}) as toolbox:
        with pytest.raises(ToolError, match='not type "string"') as caught:
            await toolbox.call("echo")
    assert "ada" not in caught.value.for_model


async def test_credentials_do_not_follow_a_redirect(lab, proxy, http_way):
    with proxy_to(lab.url) as elsewhere:
        async with lab.toolkit(http_way, proxy.url, toolsets="read", headers={"X-Key": MARKER}) as toolbox:
            proxy.faults = [(307, {"Location": f"{elsewhere.url}/mcp/read"})]
            with pytest.raises(ConnectError, match="redirected"):
                await toolbox.call("rows", {"n": 1})
    assert elsewhere.seen == []


async def test_sdk_connection_follows_a_redirect_within_the_origin(lab, proxy):
    async with lab.toolkit("sdk", proxy.url, toolsets="read", headers={"X-Key": MARKER}) as toolbox:
        proxy.faults = [(307, {"Location": "/mcp/read/"})]
        assert len((await toolbox.call("rows", {"n": 1})).rows) == 1
    assert (proxy.calls[1].path, proxy.calls[1].headers["x-key"]) == ("/mcp/read/", MARKER)


async def test_cookie_from_one_call_does_not_reach_the_next(lab, proxy, http_way):
    proxy.reply_headers = {"Set-Cookie": "user=ada; Path=/"}
    async with lab.toolkit(http_way, proxy.url.replace("127.0.0.1", "localhost"), toolsets="read") as toolbox:
        for _ in range(2):
            await toolbox.call("rows", {"n": 1})
    assert not any("cookie" in seen.headers for seen in proxy.seen)


@pytest.mark.parametrize(
    ("secret", "said", "shown"),
    [
        (
            1,
            "pin 1 failed at 127.0.0.1, after 1.5 s and pin 1.",
            "pin *** failed at 127.0.0.1, after 1.5 s and pin ***.",
        ),
        ("se\x01cret", 'unable to parse "se\\x01cret"', 'unable to parse "***"'),
    ],
)
def test_secure_value_is_blanked_however_it_is_quoted_and_nothing_else_is(secret, said, shown):
    request = Request(MCPToolbox("http://127.0.0.1:1")._settings, "tools/call", {}, {}, None, secure={"pin": secret})
    assert request.redact(said) == shown


@pytest.mark.parametrize("guess", ["ana bob eve", "bob"])
@pytest.mark.parametrize("echoed", ["$1::text, $2::text::int", "$1::text::int, $2::text"])
async def test_error_does_not_confirm_a_guess_at_a_bound_value(own_lab, guess, echoed):
    lab = own_lab([labs.tool("find", f"SELECT {echoed}", labs.param("guest"), labs.param("id"))])
    said = set()
    for guest in ("bob", "zed"):
        async with lab.toolkit(bound_params={"guest": guest}) as toolbox:
            with pytest.raises(ToolError, match=r'type integer: "\*\*\*"') as raised:
                await toolbox.call("find", {"id": guess})
        said.add(raised.value.for_model)
    assert len(said) == 1


async def test_callables_may_be_annotated_with_types_that_only_a_checker_imports(lab, notes):
    def note(context: Unimported) -> str:  # noqa: F821
        return context

    def visible(tool: Unimported, context: Unimported) -> bool:  # noqa: F821
        return True

    async with lab.toolkit(tool_name="insert", bound_params={"note": note}, visible=visible) as toolbox:
        await toolbox.call("insert", context="mine")
    assert notes() == ["mine"]
