"""An MCP server that is not Toolbox, on the SDK: `python sample_server.py [stdio | sse PORT | http PORT]`."""

import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress

import anyio
import mcp
import mcp_types as types
from mcp.server import Server
from mcp.server.stdio import stdio_server

COMMAND = [sys.executable, __file__]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def tool(name, properties=None, writes=False):
    schema = {"type": "object", "properties": properties or {}}
    return {"name": name, "description": name, "inputSchema": schema, "annotations": {"readOnlyHint": not writes}}


TOOLS = [
    tool("echo", {"text": {"type": "string"}, "maybe": {"type": ["string", "null"]}}),
    tool("count", {"fail": {"type": "boolean"}}, writes=True),
    tool("process"),
    tool("headers"),
    tool("structured", {"both": {"type": "boolean"}}),
    tool("media"),
    tool("big", {"size": {"type": "integer"}}),
    tool("fail", {"key": {"type": "string"}}),
    tool("crash", writes=True),
    tool("wait"),
    {"name": "bare", "description": " ", "inputSchema": {"type": "object"}},
    tool("loose", {"tags": {"type": "array"}, "extra": {"type": "object"}}),
]
counts = Counter()


async def list_tools(context, params):
    """One tool a page. With LOOP set, the last page leads back to the second."""
    page = int(params.cursor or 0) if params else 0
    following = str(page + 1) if page + 1 < len(TOOLS) else "1" if os.environ.get("LOOP") else None
    return types.ListToolsResult(tools=[types.Tool.model_validate(TOOLS[page])], next_cursor=following)


async def call_tool(context, params):
    arguments, headers = params.arguments or {}, dict(context.request.headers) if context.request else {}
    text = types.TextContent
    match params.name:
        case "count":
            session = headers.get("mcp-session-id") or (context.request and context.request.url.query)
            counts[session] += 1
            data = {"count": counts[session]}
            if arguments.get("fail"):
                return types.CallToolResult(content=[text(text=f"Timed out after {data}.")], is_error=True)
        case "process":
            data = {"pid": os.getpid(), "argv": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ)}  # noqa: PTH109
        case "headers":
            data = headers
        case "structured":
            content = [text(text='{"price":1.5}')] if arguments.get("both") else []
            return types.CallToolResult(content=content, structured_content={"price": 1.5})
        case "media":
            image = types.ImageContent(data=PIXEL, mime_type="image/png")
            sound = types.AudioContent(data="UklGRg==", mime_type="audio/wav")
            return types.CallToolResult(content=[text(text="A dot."), image, sound])
        case "big":
            return types.CallToolResult(content=[text(text="x" * arguments["size"])])
        case "fail":
            return types.CallToolResult(content=[text(text=f"It broke on {arguments}.")], is_error=True)
        case "crash":
            print("out of memory", file=sys.stderr, flush=True)
            os._exit(1)
        case "echo" if arguments.get("text") == "ask the client":
            await context.session.send_ping()
            with suppress(mcp.MCPError):  # We have none, and must say so.
                await context.session.send_request(types.ListRootsRequest(), types.ListRootsResult)
            data = arguments
        case "bare" if "say" in arguments:
            return types.CallToolResult(content=[text(text=arguments["say"])])
        case "wait":
            await anyio.sleep_forever()
        case _:
            data = arguments
    return types.CallToolResult(content=[], structured_content=data)


async def list_resources(context, params):
    return types.ListResourcesResult(resources=[types.Resource(name="motto", uri="memo://motto")])


async def read_resource(context, params):
    return types.ReadResourceResult(contents=[types.TextResourceContents(uri=params.uri, text="Measure twice.")])


async def run(read, write):
    await server.run(read, write, server.create_initialization_options())


async def run_stdio():
    async with stdio_server() as streams:
        await run(*streams)


def sse_app():
    from mcp.server.sse import SseServerTransport

    transport = SseServerTransport("/messages")

    async def app(scope, receive, send):
        if scope["type"] == "http" and scope["method"] == "POST":
            await transport.handle_post_message(scope, receive, send)
        elif scope["type"] == "http":
            async with transport.connect_sse(scope, receive, send) as streams:
                await run(*streams)

    return app


@contextmanager
def running(transport, port):
    """Serve on `port` in another process, and yield the URL."""
    import socket

    from toolcrib._core.versions import needs_mcp_2

    needs_mcp_2("The sample server")
    with subprocess.Popen([*COMMAND, transport, str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(1500):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
        finally:
            process.kill()


if __name__ == "__main__":
    handlers = {"on_list_tools": list_tools, "on_call_tool": call_tool}
    server = Server("sample", on_list_resources=list_resources, on_read_resource=read_resource, **handlers)
    if sys.argv[1:2] in (["http"], ["sse"]):
        import uvicorn

        app = sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="error")
    else:
        anyio.run(run_stdio)
