"""A request that sends a history, and names no conversation, joins the one that it goes on from."""

import json
import secrets
import threading
from pathlib import Path

import openai
import pytest
from redis import Redis

from tests.waiting import wait_for
from toolrelay import Client
from toolrelay.local.storage import storage_in
from toolrelay.testing import LocalStack, RawReply, ScriptedModel, ToolCall

TOOLS = Path(__file__).with_name("conversation_tools.py")
KEY, OTHER_KEY = "0123456789-owner", "0123456789-other"
KEYS = f"""
[[keys]]
name = "other"
key = "{OTHER_KEY}"
tenant = "default"
scopes = ["run"]
"""
HOLD = threading.Event()


def script(request):
    """A question is the name of a tool to call, and then how the run should end."""
    name, _, manner = request.question.partition("\n")[0].strip().partition(" ")
    if name in request.tools and not request.turn:
        if manner == "aloud":
            return saying("One moment.\n\nI will look.", name, request.body.get("stream"))
        return ToolCall(name, id=f"call_{secrets.token_hex(4)}")
    match manner:
        case "fail":
            return RawReply({"error": {"message": "Bad key."}}, status=401)
        case "hold":
            HOLD.wait(60)
        case "uniquely":
            return f"Done: {secrets.token_hex(4)}.\n\nAnything else?"
        case "json":
            return "Not JSON." if request.turn < 2 else '{"done": true}'
    return "It is done.\n\nAnything else?"


def saying(text, name, stream):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": "{}"}}
    message = {"role": "assistant", "content": text, "tool_calls": [{**call, "index": 0}]}
    choice = {"index": 0, "delta" if stream else "message": message, "finish_reason": "tool_calls"}
    body = {"choices": [choice]}
    return RawReply(chunks=[body, "[DONE]"]) if stream else RawReply(body)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def system(content):
    return {"role": "system", "content": content}


class Person:
    """A caller with a context of its own, so that no two tests meet."""

    def __init__(self, stack, folder):
        self.stack = stack
        self.book = folder / "book"
        self.book.touch()
        self.context = {"book": str(self.book)}

    @property
    def effects(self):
        return self.book.read_text().split()

    def run(self, input, *, client=None, **fields):
        fields = {"tools": ["*"], "context": self.context, **fields}
        return (client or self.stack.client).run(input, **fields)

    def chat(self, messages, *, at=0, **fields):
        """Gives the run, and the message that the client got."""
        url, headers = self.stack.orchestrators[at].url, {"X-Toolrelay-Context": self._header}
        with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, default_headers=headers) as client:
            reply = client.chat.completions.create(model="scripted", messages=messages, **fields)
            if fields.get("stream"):
                chunks = list(reply)
                text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
                return self.stack.client.get_run(chunks[0].id), assistant(text)
        return self.stack.client.get_run(reply.id), reply.choices[0].message.model_dump()

    @property
    def _header(self):
        return json.dumps(self.context)

    def await_archive(self, run):
        with Redis.from_url(self.stack.redis_url) as redis:
            wait_for(lambda: not redis.exists(f"tr:run:{run.id}"))
            assert not [m for m in redis.zrange("tr:index:runs", 0, -1) if run.id.encode() in m]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("storage")
    (folder / "keys.toml").write_text(KEYS)
    env = {"TOOLRELAY_API_KEY": KEY, "TOOLRELAY_KEYS_FILE": str(folder / "keys.toml")}
    env |= storage_in(folder)
    with LocalStack(TOOLS, model=ScriptedModel(script), orchestrators=2, env=env) as stack:
        yield stack


@pytest.fixture
def ana(stack, tmp_path):
    return Person(stack, tmp_path)


@pytest.mark.parametrize("tool", ["pay", "wire", "receipt"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_clients_next_messages_repeat_nothing_on_any_orchestrator(ana, tool, stream):
    messages, conversations = [], set()
    for number in range(5):
        messages.append(user(f"{tool} aloud"))
        run, message = ana.chat(messages, at=number % 2, stream=stream)
        messages.append(message)
        conversations.add(run.conversation_id)
    assert (ana.effects, len(conversations)) == ([tool], 1)


@pytest.mark.parametrize("question", ["pay", "wire", "receipt", "pay fail", "pay aloud"])
@pytest.mark.parametrize("more", [False, True])
def test_a_runs_messages_as_input_go_on_with_its_conversation(ana, question, more):
    first = ana.run(question)
    tool = question.split()[0]
    second = ana.run([*first.messages, *[user(tool)] * more])
    assert (ana.effects, second.conversation_id) == ([tool], first.id)


def test_a_new_question_is_a_new_conversation_whatever_comes_before_it(ana):
    examples = [system("Be brief."), user("An example"), assistant("Its answer")]
    for messages in ([user("pay")], [*examples, user("pay")]):
        runs = [ana.chat(messages)[0] for _ in range(2)]
        assert [run.conversation_id for run in runs] == [run.id for run in runs]
    assert ana.effects == ["pay"] * 4


SPELLINGS = {
    "parts": lambda m: {**m, "content": [{"type": "text", "text": m["content"]}]},
    "white space": lambda m: {**m, "content": " " + m["content"].replace("\n", "\r\n") + "\n"},
    "nulls": lambda m: {**m, "tool_calls": None, "refusal": None, "name": None},
    "another date": lambda m: system("It is Tuesday.") if m["role"] == "system" else m,
    "a cut stream": lambda m: assistant("It is do") if m["role"] == "assistant" else m,
    "a footer": lambda m: assistant(f"{m['content']} [1]") if m["role"] == "assistant" else m,
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_client_may_spell_the_history_in_its_own_way(ana, spell):
    messages = [system("It is Monday."), user("pay")]
    first, message = ana.chat(messages)
    second, _ = ana.chat([*map(spell, [*messages, message]), user("pay")])
    assert (ana.effects, second.conversation_id) == (["pay"], first.id)


def test_what_a_run_adds_as_the_user_is_not_taken_for_the_users(ana):
    file = ana.stack.client.upload_file(b"1,2", name="a.csv")
    first = ana.run("pay json", files=[file.id], output_schema={"type": "object"})
    assert [m["role"] for m in first.messages].count("user") == 2
    for history in (first.messages, [user("pay json"), assistant(first.output)]):
        assert ana.run([*history, user("pay")]).conversation_id == first.id


@pytest.mark.parametrize("shown", [[], [assistant("Sorry, something went wrong.")]])
@pytest.mark.parametrize("manner", ["fail", "hold"])
def test_a_message_that_follows_no_answer_joins_the_run_that_gave_none(ana, manner, shown):
    HOLD.clear()
    try:
        first = ana.stack.client.start(f"pay {manner}", tools=["*"], context=ana.context)
        wait_for(lambda: ana.effects)
        second, _ = ana.chat([user(f"pay {manner}"), *shown, user("pay")])
    finally:
        HOLD.set()
    assert (ana.effects, second.conversation_id) == (["pay"], first.id)


def test_regenerating_or_editing_a_later_message_stays_in_the_conversation(ana):
    first, greeting = ana.chat([user("Hi")])
    runs = [ana.chat([user("Hi"), greeting, user(text)])[0] for text in ("pay", "pay", "pay now")]
    assert (ana.effects, {run.conversation_id for run in runs}) == (["pay"], {first.id})


def test_a_message_that_started_no_run_does_not_break_the_chain(ana):
    first, message = ana.chat([user("pay")])
    second, _ = ana.chat([user("pay"), message, user("Lost"), user("Lost too"), user("pay")])
    assert (ana.effects, second.conversation_id) == (["pay"], first.id)


def test_a_client_may_drop_the_oldest_messages(ana):
    messages = []
    for text in ("pay", "b", "c", "d", "e", "f", "g", "h", "pay"):
        messages = [*messages[-6:], user(text)]
        messages.append(ana.chat(messages)[1])
    assert ana.effects == ["pay"]


def test_a_history_goes_on_from_a_named_conversation_or_a_continuation(ana):
    first = ana.run("pay", conversation_id="named")
    second = ana.run("Thanks", previous_run_id=first.id)
    assert ana.run([*second.messages, user("pay")]).conversation_id == "named"
    assert ana.run([*first.messages, user("pay")], conversation_id="own").conversation_id == "own"
    assert ana.effects == ["pay"] * 2


def test_an_archived_run_is_found_until_it_is_erased(ana):
    first = ana.run("pay")
    ana.await_archive(first)
    history = [*first.messages, user("pay")]
    assert (ana.run(history).conversation_id, ana.effects) == (first.id, ["pay"])
    erasure = ana.stack.client.erase(conversation_id=first.id)
    wait_for(lambda: ana.stack.client.get_erasure(erasure.id).status == "completed")
    assert ana.run(history).conversation_id != first.id


@pytest.mark.parametrize("differs", ["key", "customer", "context", "user", "answer"])
def test_another_callers_history_or_another_answer_is_another_conversation(ana, differs):
    first = ana.run("pay", model_params={"user": "ana"})
    history = [user("pay"), assistant("No." if differs == "answer" else first.output), user("pay")]
    with Client(ana.stack.url, api_key=OTHER_KEY) as other:
        change = {
            "key": {"client": other},
            "customer": {"customer": "bo"},
            "context": {"context": {**ana.context, "more": 1}},
            "user": {"model_params": {"user": "bo"}},
        }.get(differs, {})
        second = ana.run(history, **{"model_params": {"user": "ana"}, **change})
    assert (ana.effects, second.conversation_id) == (["pay"] * 2, second.id)


def test_two_people_with_the_same_history_are_never_merged_and_each_goes_on_alone(ana):
    for _ in range(2):
        _, greeting = ana.chat([user("Hi")])
    for text in ("pay now", "pay please"):
        messages = [user("Hi"), greeting, user(text)]
        second, message = ana.chat(messages)
        third, _ = ana.chat([*messages, message, user("pay")])
        assert third.conversation_id == second.conversation_id == second.id
    assert ana.effects == ["pay"] * 2


@pytest.mark.parametrize("people", [2, 20])
@pytest.mark.parametrize("by", ["answer", "call ids"])
def test_people_who_asked_the_same_are_told_apart(ana, by, people):
    runs = [ana.run("pay uniquely" if by == "answer" else "pay") for _ in range(people)]
    if people > 2:
        ana.await_archive(runs[-1])
    for run in runs[-2:]:
        history = [run.messages[0], assistant(run.output)] if by == "answer" else run.messages
        assert ana.run([*history, user("pay")]).conversation_id == run.id
    assert len(ana.effects) == people


def test_people_with_their_own_system_prompts_are_told_apart(ana):
    openings = [[system(f"You serve {name}."), user("pay")] for name in ("Ana", "Bo")]
    answers = [ana.chat(opening) for opening in openings]
    for opening, (first, message) in zip(openings, answers, strict=True):
        assert ana.chat([*opening, message, user("pay")])[0].conversation_id == first.id


def test_a_missing_answer_does_not_single_out_the_run_that_has_none(ana):
    ana.run("pay")
    ana.run("pay", run_timeout=0.001)
    second = ana.run([user("pay"), user("Hello?")])
    assert second.conversation_id == second.id


def test_a_doubt_stops_its_repeat_for_good_where_the_history_fits_several_conversations(ana):
    first, _ = [ana.run("wire") for _ in range(2)]
    with Redis.from_url(ana.stack.redis_url) as redis:
        for key in redis.keys("tr:dedupe:*"):
            entry = json.loads(redis.get(key))
            if isinstance(entry, dict) and entry.get("source") == first.calls[0].id:
                redis.set(key, json.dumps({**entry, "at": entry["at"] - 3_600_000}), keepttl=True)

    second = ana.run([user("wire"), assistant(first.output), user("wire")])
    third = ana.run([*second.messages, user("wire")])
    fourth = ana.run("wire", previous_run_id=third.id)
    assert (fourth.conversation_id, ana.effects) == (second.id, ["wire"])
    ana.run("wire")  # A new question, an hour later.
    assert ana.effects == ["wire"] * 2


def test_without_the_database_a_history_is_answered_and_repeats_nothing(postgresql, tmp_path):
    env = {"TOOLRELAY_DATABASE_URL": postgresql.new_database()}
    with LocalStack(TOOLS, model=ScriptedModel(script), env=env) as stack:
        ana = Person(stack, tmp_path)
        first = ana.run("pay")
        ana.await_archive(first)
        postgresql.kill()
        try:
            blind = ana.run([*first.messages, user("pay")])
            recent = ana.run("pay now")
            assert ana.run([*recent.messages, user("pay")]).conversation_id == recent.id
        finally:
            postgresql.start()
        assert (blind.status, blind.calls[0].error.type) == ("completed", "history_unavailable")
        later = ana.run([*blind.messages, user("pay")])
        assert (later.conversation_id, later.calls[0].status) == (first.id, "succeeded")
        assert ana.effects == ["pay"] * 2
