import mcp_types as types
import pytest

from tests.server.serving import answer, complaint, connected, running, served
from toolcrib import MCPServer
from toolcrib.server import _confirmation as confirmation

YES = {"confirmation": types.ElicitResult(action="accept", content={})}


class User:
    def __init__(self, *actions, watch=lambda: None):
        self.actions, self.watch, self.asked = list(actions), watch, []

    async def __call__(self, context, params):
        self.asked.append((params.message, self.watch()))
        action = self.actions.pop(0)
        return types.ErrorData(code=-1, message="No screen.") if action == "fail" else types.ElicitResult(action=action)


@pytest.fixture
def gateway(lab, proxy):
    options = {"require_confirmation": "writes", "tool_name_prefix": "db", "refresh_connection": True}
    return MCPServer("test", toolkits=[lab.toolkit(url=proxy.url, toolsets=["write"], **options)])


@pytest.fixture
def ran():
    return []


@pytest.fixture
def guarded(ran):
    server = MCPServer("test")
    for name in ("pay", "refund"):
        server.add_tool(name, lambda amount: ran.append(amount), require_confirmation=True)
    return server


def attempt(client, name="pay", amount=1, **more):
    return client.session.call_tool(name, {"amount": amount}, allow_input_required=True, **more)


async def test_no_call_before_approval_one_after_and_none_on_refusal(gateway, proxy, notes, era):
    user = User("accept", "decline", "cancel", watch=lambda: len(proxy.calls))
    async with running(gateway) as url, connected(url, era, elicitation_callback=user) as client:
        await client.list_tools()
        await answer(client, "db_insert", {"note": "Zoë"})
        for _ in range(2):
            assert "did not approve" in await complaint(client, "db_insert", {"note": "no"})
        assert "required property" in await complaint(client, "db_insert")
        await answer(client, "db_echo", {"guest": "ana"})
    assert user.asked[0] == ('Allow this call to db_insert?\n"note": "Zoë"', 0)
    assert len(user.asked) == 3
    assert notes() == ["Zoë"]


async def test_client_that_cannot_ask_is_refused(gateway, proxy, era):
    async with served(gateway, era) as client:
        assert "can't ask" in await complaint(client, "db_insert", {"note": "no"})
    assert proxy.calls == []


async def test_client_that_fails_to_ask_is_refused(guarded, ran):
    async with running(guarded) as url, connected(url, "legacy", elicitation_callback=User("fail")) as client:
        assert "failed to ask" in await complaint(client, "pay", {"amount": 1})
    assert ran == []


async def test_answer_to_no_question_approves_nothing(guarded, ran):
    async with served(guarded, ask=User()) as client:
        assert isinstance(await attempt(client, input_responses=YES), types.InputRequiredResult)
        assert (await attempt(client, input_responses=YES, request_state="made-up")).is_error
        ticket = (await attempt(client)).request_state
        assert isinstance(await attempt(client, request_state=ticket), types.InputRequiredResult)
    assert ran == []


@pytest.mark.parametrize("other", [{"amount": 1000}, {"amount": True}, {"name": "refund"}])
async def test_approval_is_not_good_for_another_call(guarded, ran, other):
    async with served(guarded, ask=User()) as client:
        ticket = (await attempt(client)).request_state
        assert (await attempt(client, **other, input_responses=YES, request_state=ticket)).is_error
    assert ran == []


async def test_approval_is_good_once(guarded, ran):
    async with served(guarded, ask=User()) as client:
        ticket = (await attempt(client)).request_state
        results = [await attempt(client, input_responses=YES, request_state=ticket) for _ in range(2)]
    assert [result.is_error for result in results] == [False, True]
    assert ran == [1]


@pytest.mark.parametrize(("limit", "value"), [("PATIENCE_SECONDS", -1), ("MOST_PENDING", 1)])
async def test_old_questions_lapse(request, ran, monkeypatch, limit, value):
    monkeypatch.setattr(confirmation, limit, value)
    async with served(request.getfixturevalue("guarded"), ask=User()) as client:
        ticket = (await attempt(client)).request_state
        await attempt(client)
        assert (await attempt(client, input_responses=YES, request_state=ticket)).is_error
    assert ran == []


async def test_question_shows_invisible_characters(guarded):
    user = User("decline")
    async with served(guarded, ask=user) as client:
        await complaint(client, "pay", {"amount": "1\u202e00\n\x1b[2J"})
    assert user.asked[0][0].splitlines()[1:] == [r'"amount": "1\u202e00\n\u001b[2J"']


async def test_single_tool_keeps_its_need_for_confirmation(lab, notes):
    async with lab.toolkit(toolsets=["write"], require_confirmation=["insert"]) as toolkit:
        async with served(tools=[toolkit.functions["insert"]]) as client:
            assert "can't ask" in await complaint(client, "insert", {"note": "no"})
        assert notes() == []
