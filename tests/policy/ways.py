"""Every way into a toolkit, behind one function."""

from dataclasses import dataclass, field
from types import SimpleNamespace
from uuid import uuid4

import mcp_types as types
from mcp import MCPError

from tests.adapters.drivers import DRIVERS
from tests.server.serving import connected, running
from tests.support.model import script
from toolcrib import MCPClient, MCPServer, MCPToolbox, ToolcribError
from toolcrib.server import JWTVerifier

WAYS = ["code", "client", "client's own", "gateway", "legacy gateway", *DRIVERS]
CLIENTS_OWN = {"require_confirmation", "hide_columns", "visible", "middleware", "explore"}


@dataclass
class Seen:
    """All that a model, or a client, was sent, and what a person was asked."""

    offered: dict = field(default_factory=dict)
    replies: list = field(default_factory=list)
    asked: list = field(default_factory=list)
    everything: str = ""


def user_of(way):
    return DRIVERS[way].user if way in DRIVERS else lambda context: context.user_id


async def play(way, url, options, user, calls, *, model, issuer, approve=False):
    """Make these calls as one run. A call may be a function of the replies so far."""
    own = {name: options.pop(name) for name in CLIENTS_OWN & options.keys()} if way == "client's own" else {}
    toolkit = MCPToolbox(url, **options)
    toolkit = MCPClient({"db": toolkit}, False, **own) if way.startswith("client") else toolkit
    async with toolkit:
        if way in DRIVERS:
            return await _by_agent(DRIVERS[way](model.url), toolkit, user, calls, model, approve)
        if "gateway" in way:
            return await _by_gateway(way, toolkit, issuer, user, calls, approve)
        return await _from_code(toolkit, user, calls, approve)


async def _from_code(toolkit, user, calls, approve):
    run = {"context": SimpleNamespace(user_id=user), "run_id": uuid4().hex}
    seen = Seen({name: t.parameters for name, t in toolkit.functions.items() if t.visible_to(run["context"])})
    for call in calls:
        name, arguments = call(seen.replies) if callable(call) else call
        if name in seen.offered and toolkit.functions[name].needs_confirmation(arguments, **run):
            seen.asked.append(name)
            if not approve:
                continue
        try:
            result = await toolkit.call(name, arguments, **run)
            seen.replies.append(result.text)
            seen.everything += repr((result, result.content, result.structured_content))
        except ToolcribError as error:
            seen.replies.append(error.for_model)
            seen.everything += repr((error, getattr(error, "result", None)))
    return seen


async def _by_gateway(way, toolkit, issuer, user, calls, approve):
    async def ask(context, question):
        seen.asked.append(question.message.split()[4].rstrip("?"))
        return types.ElicitResult(action="accept" if approve else "decline")

    server = MCPServer("gateway", toolkits=[toolkit], token_verifier=JWTVerifier(issuer.url, "lab"))
    headers = {"authorization": f"Bearer {issuer.token(user)}"}
    options = {"client_info": types.Implementation(name="toolcrib", version="0")}  # So that it is sent the rows too.
    era = "legacy" if "legacy" in way else "auto"
    async with running(server) as url, connected(url, era, headers, elicitation_callback=ask, **options) as client:
        seen = Seen({tool.name: tool.input_schema for tool in (await client.list_tools()).tools})
        for call in calls:
            try:
                reply = await client.call_tool(*(call(seen.replies) if callable(call) else call))
                seen.replies.append(reply.content[0].text)
                seen.everything += reply.model_dump_json()
            except MCPError as error:
                seen.replies.append(error.message)
    return seen


async def _by_agent(driver, toolkit, user, calls, model, approve):
    try:
        agent, asked = driver.agent(toolkit), []
        offered = []

        def plan(request):
            offered[:] = offered or [tool["function"]["name"] for tool in request.get("tools") or ()]
            replies = model.tool_replies
            steps = [call(replies) if callable(call) else call for call in calls[: len(replies) + 1]]
            return [step for step in steps if step[0] in offered]  # What a framework makes of any other is its affair.

        model.plan = plan
        outcome = await driver.run(agent, script(), user)
        while outcome.pending:
            asked += [name for name, _ in outcome.pending]
            outcome = await driver.resume(agent, outcome, approve, user=user)
    finally:
        await driver.close()
    schemas = {name: tool["parameters"] for name, tool in model.offered[0].items()}
    return Seen(schemas, model.tool_replies, asked, repr(model.requests))
