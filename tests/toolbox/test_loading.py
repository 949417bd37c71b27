import pytest
from toolbox_core import ToolboxClient

from toolcrib import ArgumentError, ConnectError, SelectionError


async def test_loaded_bindings_apply_and_leave_functions_alone(lab, way):
    async with lab.toolkit(way) as toolbox:
        before = toolbox.functions
        tool = await toolbox.load_tool("echo", bound_params={"guest": lambda context: context})
        assert list(tool.parameters["properties"]) == ["note"]
        assert (await tool.call(context="ada")).rows[0]["guest"] == "ada"
        with pytest.raises(ArgumentError):
            await tool.call({"guest": "bob"}, context="ada")
        assert toolbox.functions is before
        await toolbox.refresh_tools()
        assert (await tool.call(context="cy")).rows[0]["guest"] == "cy"


async def test_toolsets_load_with_each_tool_once(lab, way):
    async with lab.toolkit(way) as toolbox:
        tools = await toolbox.load_multiple_toolsets(["read", "write"], bound_params={"guest": "ada"})
        assert [tool.name for tool in tools] == ["rows", "echo", "insert"]
        assert (await tools[1].call()).rows[0]["guest"] == "ada"
        assert await toolbox.load_toolset_safe("admin") == ["wipe"]


async def test_loaded_tool_calls_its_toolsets_endpoint(lab, proxy):
    async with lab.toolkit(url=proxy.url) as toolbox:
        await (await toolbox.load_toolset("read"))[0].call({"n": 1})
    assert proxy.calls[0].path == "/mcp/read"


async def test_loading_never_reaches_beyond_the_selection(lab, way):
    async with lab.toolkit(way, toolsets="read", bound_params={"guest": "ada"}) as toolbox:
        (echo,) = await toolbox.load_toolset("write")
        assert (await echo.call()).rows[0]["guest"] == "ada"
        assert [tool.name for tool in await toolbox.load_toolset()] == ["rows", "echo"]
        with pytest.raises(SelectionError, match="outside the selection"):
            await toolbox.load_toolset("admin")
        with pytest.raises(SelectionError, match="not among the tools"):
            await toolbox.load_tool("wipe")
        with pytest.raises(ValueError, match="not a toolset name"):
            await toolbox.load_toolset("")


async def test_unused_binding_is_an_error(lab):
    async with lab.toolkit() as toolbox:
        with pytest.raises(SelectionError, match="Did you mean 'guest'"):
            await toolbox.load_toolset("read", bound_params={"gust": "ada"})
        with pytest.raises(SelectionError, match="'rows'"):
            await toolbox.load_toolset("read", bound_params={"guest": "ada"}, strict=True)


async def test_loading_can_supply_a_missing_credential(lab, issuer):
    async with lab.toolkit(toolsets=["private", "secure"]) as toolbox:
        with pytest.raises(SelectionError, match="needs auth_token_getters"):
            await toolbox.load_tool("whoami")
        whoami = await toolbox.load_tool("whoami", {"login": lambda: issuer.token("ada")})
        assert (await whoami.call()).rows == [{"email": "ada"}]
        tools = await toolbox.load_toolset("secure", secure_params={"tenant": "acme"})
        assert [tool.name for tool in tools] == ["tenant", "rows"]
        assert (await tools[0].call({"q": "x"})).rows == [{"tenant": "acme", "q": "x"}]


@pytest.mark.parametrize("way", ["direct", "sse"])
async def test_core_client_is_live_and_carries_the_headers(lab, proxy, way):
    toolbox = lab.toolkit(way, proxy.url, toolsets="read", headers={"X-Team": "blue"})
    async with toolbox:
        toolbox.get_client()  # Dropping one must not warn.
        client = toolbox.get_client()
        assert isinstance(client, ToolboxClient)
        rows, _ = await client.load_toolset("read")
        assert await rows(n=1) == '{"id":1,"name":"row 1"}'
    assert proxy.calls[0].headers["x-team"] == "blue"
    with pytest.raises(ConnectError):
        toolbox.get_client()


async def test_definitions_agree_with_toolbox_cores_own_client(lab):
    async with lab.toolkit(toolsets=["private", "secure"]) as toolbox, ToolboxClient(lab.url) as client:
        ours = {**toolbox.functions, **toolbox.withheld}
        theirs = [*await client.load_toolset("private"), *await client.load_toolset("secure")]
    assert {name: list(tool.parameters["properties"]) for name, tool in ours.items()} == {
        tool.__name__: list(tool.__signature__.parameters) for tool in theirs
    }
    assert ours["members-only"].auth_services == ours["whoami"].auth_services == ("login",)
    assert ours["tenant"].secure_parameters == ("tenant",)
