"""A scripted stand-in for a model, behind OpenAI's Chat Completions API. It records what it was offered."""

import asyncio
import json
from collections import Counter
from contextlib import contextmanager
from itertools import count
from uuid import uuid4

from aiohttp import web

from tests.support.background import serve


def script(*steps):
    """Return a prompt that makes the model take these steps, one a turn.

    A step is a `(tool, arguments)` pair, a list of pairs to call in parallel, or the text of the answer. When
    the steps run out, the model answers with what the tools last returned. Since the plan travels in the
    prompt, overlapping runs can't disturb each other. A number is an HTTP status to fail with.
    """
    return "PLAN " + json.dumps(steps)


def in_turn(*steps):
    """Return a step that is each of these on successive attempts, and from then on the last."""
    return {"in turn": steps}


def insisting(step):
    """Return a plan that takes this step, and takes it again if it is held."""
    return lambda request: [step] * (1 + ("repeat this exact call" in json.dumps(request["messages"])))


def cut_short(tool, text, finish):
    """Return a step that stops in the middle of a call's arguments, with this reason or none."""
    return {"cut": [tool, text, finish]}


class Model:
    """Set `plan` to a function of the request that returns the steps, for prompts that a test can't write."""

    url = ""

    def __init__(self):
        self.requests = []
        self.plan = None
        self.delay = 0
        self.reuses_call_ids = False
        self._ids = count(1)
        self._visits = Counter()

    @property
    def offered(self):
        """The tool definitions of each request, by name."""
        return [{t["function"]["name"]: t["function"] for t in r.get("tools") or ()} for r in self.requests]

    @property
    def tool_replies(self):
        """What the tools had returned by the last request."""
        return [text_of(m) for m in self.requests[-1]["messages"] if m["role"] == "tool"]

    def _next_step(self, body):
        messages = body["messages"]
        prompts = [i for i, m in enumerate(messages) if m["role"] == "user"]
        planned = [i for i in prompts if "PLAN [" in text_of(messages[i])]
        start = (prompts if self.plan else planned or prompts)[-1]
        if self.plan:
            steps = self.plan(body)
        else:
            steps = json.JSONDecoder().raw_decode(text_of(messages[start]).partition("PLAN ")[2] or "[]")[0]
        turn = sum(m["role"] == "assistant" for m in messages[start:])
        if turn < len(steps):
            if not (isinstance(steps[turn], dict) and (choices := steps[turn].get("in turn"))):
                return steps[turn]
            self._visits[place := (text_of(messages[start]), turn)] += 1
            return choices[min(self._visits[place], len(choices)) - 1]
        return "\n".join(text_of(m) for m in messages[start:] if m["role"] == "tool") or "Nothing to do."

    async def handle(self, request):
        body = await request.json()
        _unwrap(body["messages"])
        self.requests.append(body)
        await asyncio.sleep(self.delay)
        step = self._next_step(body)
        if isinstance(step, int):
            return web.json_response({"error": {"message": "Busy."}}, status=step, headers={"x-should-retry": "false"})
        message, finish = {"role": "assistant", "content": step}, "stop"
        if isinstance(step, dict):
            name, text, finish = step["cut"]
            call = {"index": 0, "id": "cut", "type": "function", "function": {"name": name, "arguments": text}}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        elif not isinstance(step, str):
            calls = [
                {
                    "index": index,
                    "id": f"call_{index if self.reuses_call_ids else next(self._ids)}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for index, (name, arguments) in enumerate([step] if isinstance(step[0], str) else step)
            ]
            message, finish = {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        reply = {"id": f"reply_{uuid4().hex}", "created": 1, "model": body["model"], "usage": usage}
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return web.json_response(reply | {"object": "chat.completion", "choices": [choice]})
        deltas = [message | {"tool_calls": [call]} for call in message.get("tool_calls", ())] or [message]
        deltas[1:] = [{"tool_calls": delta["tool_calls"]} for delta in deltas[1:]]
        choices = [
            *({"index": 0, "delta": delta} for delta in deltas),
            {"index": 0, "delta": {}, "finish_reason": finish},
        ]
        chunks = [json.dumps(reply | {"object": "chat.completion.chunk", "choices": [c]}) for c in choices]
        events = "".join(f"data: {data}\n\n" for data in [*chunks, "[DONE]"])
        return web.Response(text=events, content_type="text/event-stream")


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _unwrap(messages):
    """ADK, which names the agent in its system message, puts each tool's answer in an object."""
    for message in messages if "Your internal name is" in text_of(messages[0]) else ():
        if message["role"] == "tool":
            message["content"] = next(iter(json.loads(message["content"]).values()))


@contextmanager
def scripted_model():
    model = Model()
    with serve(model.handle) as url:
        model.url = f"{url}/v1"
        yield model
