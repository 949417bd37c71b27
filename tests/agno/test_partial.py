from demo.stack import free_port
from toolcrib import MCPClient, MCPToolbox
from toolcrib.agno import as_toolkit


async def test_name_that_cannot_be_checked_makes_every_tool_ask(lab):
    servers = {"db": MCPToolbox(lab.url, "write"), "down": MCPToolbox(f"http://127.0.0.1:{free_port()}")}
    async with MCPClient(servers, allow_partial=True) as client:
        for name, asking in [("insert", {"db_insert"}), ("insret", {"db_insert", "db_echo"})]:
            functions = as_toolkit(client, requires_confirmation_tools=[name]).functions
            assert {name for name, function in functions.items() if function.requires_confirmation} == asking
