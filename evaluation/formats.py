"""How well a model reads rows in each format. Its search is made for it, so that only its reading is scored."""

import json
import sys

import openai

from evaluation import tasks
from evaluation.report import mean, share, table
from evaluation.running import MOST_REPLY_TOKENS, prepared
from evaluation.scoring import gives_answer
from toolcrib import MCPToolbox

# The forms of task, and how often each is drawn.
QUESTIONS = {
    "look-up": {tasks.rate: 21, tasks.rooms: 21, tasks.booked_hotel: 21},
    "count": {tasks.hotels_in_city: 10, tasks.own_bookings: 13},
}


def texts(task, url):
    """Yield the name of each format, and the task's rows in it."""
    for name in ("table", "json"):
        with MCPToolbox(url, ["hotel-management", "my-bookings"], result_format=name) as toolbox:
            result = toolbox.call_sync(*task.read)
        rows = "\n".join(line for line in result.text.splitlines() if line.startswith(("[", "{")))
        yield name, rows
        yield f"{name}, count above", f"{len(result.rows)} rows:\n{rows}"
        yield f"{name}, count below", f"{rows}\n({len(result.rows)} rows)"


def ask(client, model, task, text):
    """Return the model's reply to a result, and the prompt's tokens."""
    call = {"name": task.read[0], "arguments": json.dumps(task.read[1], ensure_ascii=False)}
    messages = [
        {"role": "system", "content": "Answer the user's question from the tool's result, in one short sentence."},
        {"role": "user", "content": task.prompt},
        {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "call_1", "content": text},
    ]
    reply = client.chat.completions.create(model=model, messages=messages, temperature=0, max_tokens=MOST_REPLY_TOKENS)
    return reply.choices[0].message.content or "", reply.usage.prompt_tokens


def compare_formats(db, endpoint, hotel, verbose):
    hotels, scores = tasks.Draw(db, 0).hotels, {}
    questions = [
        task
        for kind, forms in QUESTIONS.items()
        for form, draws in forms.items()
        for task in tasks.draw_form(db, kind, form, draws)
        if not task.held_out
    ]
    with openai.OpenAI(base_url=endpoint.url, api_key=endpoint.key) as client:
        for task in questions:
            print(task.name, file=sys.stderr)
            with prepared(task, hotel.url, hotel.postgres.url):
                for name, text in texts(task, hotel.url):
                    reply, tokens = ask(client, endpoint.model, task, text)
                    right = gives_answer(task, reply, hotels)
                    scores.setdefault((task.kind, name), []).append((right, tokens))
                    if verbose:
                        print(
                            f"  {name}: {'right' if right else 'wrong'} for {task.answer}: {reply!r}", file=sys.stderr
                        )
    rows = [[*key, share([s[0] for s in each]), mean([s[1] for s in each])] for key, each in scores.items()]
    return table(["Questions", "Format", "Right", "Tokens a prompt"], rows)
