"""Users who write while slow calls run: what the model does for them, and what is due to them.

A chat's first message is its key, such as `chat7`. The next are `chat7/0`, `chat7/1` and so on.
"""

import random
import secrets
from collections import Counter, defaultdict

from toolrelay.testing import ToolCall
from toolrelay.testing.scripted_replies import refusal

READ, CANCEL = "toolrelay_read_result", "toolrelay_cancel_call"
MESSAGES = 5
_HEARD = "Heard:"


def is_chat(run):
    return run.conversation_id.startswith("chat")


def reply_to(request, seed):
    """It starts two slow calls, may cancel one, and names each message in exactly one reply."""
    messages = request.messages
    key = _said(messages)[0]
    dice = random.Random(f"{seed}/{key}")
    asked = [call for message in messages for call in message.get("tool_calls") or ()]
    if not asked:
        return [
            ToolCall(name, {"label": f"{key}/{name}", "seconds": dice.uniform(0.3, 2.5)})
            for name in (dice.choice(["linger_plain", "linger_async"]), "charge_async")
        ]
    cancelled = any(call["function"]["name"] == CANCEL for call in asked)
    if f"{key}/1" in _said(messages) and CANCEL in request.tools and not cancelled:
        return ToolCall(CANCEL, {"tool_call_id": asked[0]["id"]})
    unheard = Counter(_said(messages)) - Counter(_heard(messages))
    return " ".join([_HEARD, *unheard.elements(), secrets.token_hex(4)])


def misheard(evidence):
    for key, runs in _conversations(evidence).items():
        if [run.previous_run_id for run in runs] != [None, *(run.id for run in runs[:-1])]:
            yield f"{key} has split into {[run.id for run in runs]}"
        elif runs[-1].status == "completed":
            sent, messages = Counter([key, *evidence.messages.get(key, ())]), runs[-1].messages
            for deed, texts in (("stored", _said(messages)), ("answered", _heard(messages))):
                if Counter(texts) != sent:
                    yield f"{key} was sent {list(sent)}, and {deed} {texts}"


def misdelivered(evidence):
    for run in filter(is_chat, evidence.runs):
        if run.ended and (flaw := refusal({"messages": run.messages})):
            yield f"{run.id}: {flaw}"
        elif run.status == "completed":
            answers = {m["tool_call_id"]: m["content"] for m in run.messages if m["role"] == "tool"}
            asked = [call for m in run.messages for call in m.get("tool_calls") or ()]
            for call in run.calls:
                given = [
                    answers[each["id"]]
                    for each in asked
                    if each["function"]["name"] == READ
                    and call.tool_call_id in each["function"]["arguments"]
                ]
                given += [] if call.detached else [answers[call.tool_call_id]]
                if given != [call.content]:
                    yield f"{call.id} gave the model {given!r:.200}"


def marks(evidence):
    runs = list(filter(is_chat, evidence.runs))
    events = Counter(event.type for run in runs for event in evidence.traces[run.id])
    detached = [call for run in runs for call in run.calls if call.detached]
    return {
        "messages to a run under way": events["run.message_received"],
        "messages that started a continuation": sum(bool(run.previous_run_id) for run in runs),
        "replies that did not end their run": events["run.replied"],
        "detached calls that succeeded": sum(call.status == "succeeded" for call in detached),
        "detached calls that the model cancelled": sum(c.status == "cancelled" for c in detached),
    }


def _conversations(evidence):
    found = defaultdict(list)
    for run in sorted(filter(is_chat, evidence.runs), key=lambda run: run.created_at):
        found[run.conversation_id].append(run)
    return found


def _said(messages):
    """Anthropic's API joins adjacent messages, so a caller starts each with a space."""
    texts = (_text(message) for message in messages if message["role"] == "user")
    return [word for text in texts for word in text.split()]


def _heard(messages):
    texts = (_text(message) for message in messages if message["role"] == "assistant")
    return [word for text in texts for word in text.split() if word.startswith("chat")]


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(part["text"] for part in content)
