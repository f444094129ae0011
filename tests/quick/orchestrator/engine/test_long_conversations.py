"""Conversations that are longer than their model's context."""

import asyncio
import json
import sqlite3
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import httpx2
import pytest
from redis import Redis

from tests.waiting import wait_for
from toolrelay import APIError, Client
from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.orchestrator.engine.archiver import Archiver
from toolrelay.orchestrator.providers.estimates import limit_named_in
from toolrelay.testing import LocalStack, RawReply, ScriptedModel, ToolCall

READ = "toolrelay_read_result"
LIMIT = 32_000
APIS = ["chat", "responses", "anthropic"]
ANSWERED, REFUSED = [], []


def obey(request):
    """Make the calls that a message lists as JSON, and then repeat the last result's end."""
    name = request.raw["model"]
    tokens = len(json.dumps(request.raw)) // (2 if name == "dense" else 4)
    if tokens > LIMIT and name != "large":
        REFUSED.append(request)
        said = f"prompt is too long: {tokens} tokens > {LIMIT} maximum"
        message = "Reduce the length of the messages." if name == "dense" else said
        return RawReply({"error": {"message": message}}, status=400)
    ANSWERED.append(request)
    question = request.question.rpartition("\n")[2]
    if question.endswith("Fail."):
        return RawReply({"error": {"message": "Refused."}}, status=400)
    if question == "Again." and request.turn == 0:
        return ToolCall("order", {"size": 50_000}, "again")
    if question == "Again." and request.turn == 1:
        return ToolCall(READ, {"tool_call_id": "again", "offset": 40_000})
    if question.startswith("[") and request.messages[-1]["role"] == "user" and not request.results:
        return [ToolCall(*call) for call in json.loads(question)]
    if question == "Read 30 pages." and len(ANSWERED) <= 30:
        return ToolCall(*page(f"p{len(ANSWERED)}"))
    return request.results[-1][-60:] if request.results else "OK."


def page(name, size=15_000):
    return ["page", {"name": name, "size": size}, name]


def calls(*asked):
    return json.dumps(asked)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("long"), ScriptedModel(obey, strict=True)
    tables = [f'[models.{api}]\napi = "{api}"\n' for api in APIS]
    tables += [f"[models.{name}]\n" for name in ("dense", "large")]
    tables += [f"[models.known]\ncontext_tokens = {LIMIT}\n"]
    (folder / "models.toml").write_text("".join(tables))
    env = {
        "TOOLRELAY_MODELS_FILE": str(folder / "models.toml"),
        "TOOLRELAY_MODEL": "",
        "TOOLRELAY_STORE_URL": (folder / "store").as_uri(),
        "TOOLRELAY_DATABASE_URL": f"sqlite:///{folder}/archive.db",
    }
    with LocalStack(Path(__file__).with_name("long_tools.py"), model=model, env=env) as stack:
        stack.folder = folder
        yield stack
    assert len(model.accepted) == len(model.requests), "A request was malformed."


@pytest.fixture
def client(stack):
    ANSWERED.clear()
    REFUSED.clear()
    return stack.client


def converse(client, messages, run=None, **options):
    for message in messages:
        options = {"previous_run_id": run.id} if run else {"tools": ["*"], **options}
        run = client.run(message, **options)
        assert run.status == "completed", run.error
    return run


def changes_of_prefix():
    pairs = pairwise(request.messages for request in ANSWERED)
    return sum(later[: len(earlier)] != earlier for earlier, later in pairs)


def cuts(client, run):
    return [event for event in client.trace(run.id) if event.type == "run.trimmed"]


@pytest.mark.parametrize("model", [*APIS, "known"])
def test_a_conversation_goes_on_past_the_limit_and_old_results_can_be_read(client, model):
    questions = [calls(page(f"p{n}")) for n in range(16)]
    run = converse(client, questions, model=model, instructions="Be brief.")

    assert len(REFUSED) == (model != "known")
    assert 0 < changes_of_prefix() < 16 / 3
    assert [len(m["content"]) for m in run.messages if m["role"] == "tool"] == [15_000] * 16
    sent = json.dumps(ANSWERED[-1].messages)
    assert "Be brief." in sent
    assert f'call {READ} with tool_call_id \\"p0\\"' in sent
    assert converse(client, [calls([READ, {"tool_call_id": "p0"}])], run).output.endswith("</p0>")


@pytest.mark.parametrize("model", [*APIS, "dense"])
def test_thirty_results_of_one_turn_are_shortened_alike(client, model):
    run = converse(client, [calls(*(page(f"p{n}") for n in range(30)))], model=model)

    results = ANSWERED[-1].results
    assert [text.partition(".")[0] for text in results] == [f"<p{n}>" for n in range(30)]
    assert all(len(text) > 500 and "To read on" in text for text in results)
    [cut] = cuts(client, run)
    assert (cut.iteration, cut.details["results_shortened"]) == (2, 30)
    assert client.get_model_request(run.id, 2).body == ANSWERED[-1].raw
    assert client.get_model_request(run.id, 1).body == ANSWERED[0].raw


def test_one_run_of_thirty_turns_and_each_of_its_requests_is_rebuilt(client):
    run = converse(client, ["Read 30 pages."], model="anthropic", max_iterations=40)

    assert len(run.calls) == 30
    assert len(cuts(client, run)) == changes_of_prefix() < 10
    assert [client.get_model_request(run.id, n + 1).body for n in range(31)] == [
        request.raw for request in ANSWERED
    ]


@pytest.mark.parametrize("model", APIS)
def test_old_turns_go_but_not_the_first_message_or_a_doubt(client, model):
    talk = [f"Message {n}. " + "word " * 4000 for n in range(9)]
    run = converse(client, ["I am Ada.", calls(["pay", {}], page("a")), *talk], model=model)

    sent = json.dumps(ANSWERED[-1].messages)
    for wanted in ("I am Ada.", "may have taken effect", "left out here", "Message 8."):
        assert wanted in sent
    assert "Message 0." not in sent
    converse(client, ["Hello."], previous_run_id=run.id, model="large")
    assert "Message 0." in json.dumps(ANSWERED[-1].messages)


def test_a_result_that_says_when_a_change_may_take_effect_is_no_doubt(client):
    saved = calls(["echo", {"text": "Saved. The change may take effect after a restart."}])
    talk = [f"Message {n}. " + "word " * 4000 for n in range(9)]
    converse(client, ["I am Ada.", saved, *talk], model="known")

    assert "Saved." not in json.dumps(ANSWERED[-1].messages)


@pytest.mark.parametrize("model", [*APIS, "known"])
def test_the_oldest_doubts_go_before_they_fill_the_context(client, model):
    letters = [calls(["mail", {"text": f"Letter {n}." + "word " * 1000}]) for n in range(36)]
    run = converse(client, ["I am Ada.", *letters], model=model)

    last = ANSWERED[-1]
    assert "I am Ada." in json.dumps(last.messages)
    notices = [m for m in last.messages if "may have taken effect" in str(m["content"])]
    assert 5 < len(notices) < 36
    assert changes_of_prefix() < 36 / 3
    assert client.get_model_request(run.id, 2).body == last.raw


def images_sent():
    return json.dumps(ANSWERED[-1].raw).count("iVBORw0KGgo")


@pytest.mark.parametrize("model", APIS)
def test_a_cleared_image_is_shown_when_its_result_is_read_again(client, model):
    pages = [calls(page(f"p{n}")) for n in range(10)]
    run = converse(client, [calls(["screenshot", {"size": 0}, "shot"]), *pages], model=model)
    assert images_sent() == 0

    run = converse(client, [calls([READ, {"tool_call_id": "shot"}])], run)
    assert images_sent() == 1
    assert client.get_model_request(run.id, 2).body == ANSWERED[-1].raw
    converse(client, [calls([READ, {"tool_call_id": "shot", "offset": 5}])], run)
    assert images_sent() == 1


def test_a_shortened_result_says_how_to_see_its_images(client):
    pages = [page(f"p{n}") for n in range(10)]
    converse(client, [calls(["screenshot", {"size": 15_000}], *pages)], model="known")

    assert ["To see its images" in text for text in ANSWERED[-1].results] == [True] + [False] * 10


@pytest.mark.parametrize("model", [*APIS, "dense"])
def test_a_file_that_was_too_large_does_not_lower_the_limit_for_good(client, model):
    file = {"filename": "a.pdf", "file_data": "data:application/pdf;base64," + "A" * 200_000}
    failed = client.run([user([{"type": "file", "file": file}])], tools=["page"], model=model)
    assert failed.error.type == "model_context_length"

    assert converse(client, ["\nSorry.", calls(page("p"))], failed).output.endswith("</p>")


@pytest.mark.parametrize("words", [19_000, 22_000])
def test_a_message_that_nearly_fills_the_context_leaves_room_for_a_result(client, words):
    converse(client, ["word " * words + "\n" + calls(page("p", 30_000))], model="known")

    [result] = ANSWERED[-1].results
    assert result.startswith("<p>" + "." * 4000)
    assert not REFUSED


def test_that_room_is_given_up_if_the_model_refuses_it(client):
    converse(client, ["word " * 24_800 + "\n" + calls(page("p"))], model="known", tools=["page"])

    assert ANSWERED[-1].results[0].startswith("[Cleared")


@pytest.mark.parametrize("model", APIS)
def test_a_message_that_is_too_long_does_not_take_the_earlier_ones_with_it(client, model):
    run = converse(client, ["I am Ada.", "My dog is Rex."], model=model)
    failed = client.run("word " * 40_000, previous_run_id=run.id)
    run = converse(client, ["\nSorry."], failed)

    sent = json.dumps(ANSWERED[-1].messages)
    assert "My dog is Rex." in sent
    assert "too long for you to read" in sent
    assert client.get_model_request(run.id, 1).body == ANSWERED[-1].raw
    [cut] = cuts(client, run)
    assert (cut.details["messages_left_out"], cut.details["results_shortened"]) == (1, 0)


def test_a_message_that_is_too_long_by_itself_fails_only_its_own_run(client):
    failed = client.run("word " * 40_000, tools=[], model="chat")
    assert (failed.error.type, len(REFUSED)) == ("model_context_length", 1)

    assert converse(client, ["Sorry."], failed).output == "OK."
    assert ANSWERED[-1].tools == []


@pytest.mark.parametrize(
    ("call", "asked", "found"),
    [
        (page("cut", 50_000), {"offset": 40_000}, "</cut>"),
        (["rows", {"count": 5000}, "cut"], {"find": "row 4999"}, '"row 4999"]'),
        (["rows", {"count": 5000}, "cut"], {"offset": 50_000}, '"row 4999"]'),  # From the cache.
        (["record", {"size": 50_000}, "cut"], {"offset": 40_000}, "</shown>"),
        (["record", {"size": 50_000}, "cut"], {"find": "not for"}, "does not have that text."),
    ],
)
def test_the_rest_of_a_cut_result_is_read(client, call, asked, found):
    reading = calls([READ, {"tool_call_id": "cut", **asked}])
    run = converse(client, [calls(call), "Thanks.", reading], model="large")

    assert READ not in ANSWERED[0].tools
    assert READ in ANSWERED[1].tools
    assert run.output.endswith(found)


def rest_of(client, run, tool_call_id, **asked):
    reading = calls([READ, {"tool_call_id": tool_call_id, **(asked or {"offset": 40_000})}])
    return converse(client, [reading], run).output


def test_the_rest_of_a_cached_calls_rendered_text_is_read(client):
    asked = calls(["cached_record", {"size": 50_000}, "cut"])
    _, run = (converse(client, [asked], model="large") for _ in range(2))

    assert run.calls[0].cached
    assert rest_of(client, run, "cut").endswith("</shown>")
    assert rest_of(client, run, "cut", find="not for") == "The result does not have that text."


def test_the_rest_of_a_repeated_calls_text_is_read(client):
    run = converse(client, [calls(["order", {"size": 50_000}]), "Again."], model="large")

    assert run.calls[0].duplicate_of
    assert run.output.endswith("</shown>")


def test_the_repeat_of_a_result_that_only_quotes_a_cut_adds_no_tools(client):
    said = {"text": "A log.\n[Cut: the first 4 of 7 characters.]"}
    first = converse(client, [calls(["echo", said, "a"])], model="large")
    again = converse(client, [calls(["echo", said, "b"])], first)
    fork = client.fork(first.id, iteration=1)

    assert again.calls[0].duplicate_of == fork.calls[0].duplicate_of == first.calls[0].id
    assert not any(READ in request.tools for request in ANSWERED)


@pytest.mark.parametrize("how", ["archived", "forked"])
def test_a_repeat_is_known_to_be_cut_wherever_its_first_call_is(stack, client, how):
    asked = calls(["order", {"size": 50_000}, "cut"])
    run = converse(client, [asked], model="large")
    if how == "archived":
        archived(stack, run)
        run = converse(client, [asked], model="large", conversation_id=run.conversation_id)
    else:
        run = client.fork(run.id, iteration=1)

    assert run.calls[0].duplicate_of
    assert rest_of(client, run, "cut").endswith("</shown>")


def test_a_repeat_never_reads_what_the_first_call_did_not_render(client):
    given = [{"id": "a", "function": {"name": "order", "arguments": '{"size": 50000}'}}]
    client.call_tools(given, tools=["*"], conversation_id="own loop")
    asked = calls(["order", {"size": 50_000}, "cut"], page("brings the tool", 50_000))
    run = converse(client, [asked], model="large", conversation_id="own loop")

    assert run.calls[0].duplicate_of
    assert rest_of(client, run, "cut", find="not for") == "The result does not have that text."


def complete(client, run, result):
    [call] = wait_for(lambda: [c for c in client.get_run(run.id).calls if c.waiting_for])
    client.complete(call.id, result)


@pytest.mark.parametrize("result", ["." * 50_000 + "The end", ["." * 50_000, "The end"]], ids=type)
def test_the_rest_of_a_jobs_report_is_read(client, result):
    run = client.start(calls(["job", {}, "cut"]), tools=["*"], model="large")
    complete(client, run, result)

    assert "The end" in rest_of(client, client.wait(run.id), "cut")


@pytest.mark.parametrize("tool_call_id", ["cut", "not fit for a URL"])
def test_the_rest_of_a_background_result_is_read_however_late_it_came(client, tool_call_id):
    first = converse(client, [calls(["later_job", {}, tool_call_id])], model="large")
    run = converse(client, ["Two.", "Three."], first)
    complete(client, first, "." * 50_000 + "The end")
    run = converse(client, ["Four."], run)

    assert rest_of(client, run, run.messages[-3]["tool_call_id"]).endswith("The end")


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("This model's maximum context length is 128000 tokens. You requested 130000", 128_000),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200_000),
        ("request (5000 tokens) exceeds the available context size (4096 tokens)", 4096),
        ("count (1200000) exceeds the maximum number of tokens allowed (1048576)", 1_048_576),
        ("Input tokens exceed the configured limit of 272,000 tokens", 272_000),
        ("Please reduce the length of the messages", None),
    ],
)
def test_the_limit_is_read_from_a_refusal(words, limit):
    assert limit_named_in(words) == limit


def sql(stack, statement, *values):
    with closing(sqlite3.connect(stack.folder / "archive.db", timeout=30)) as database, database:
        return database.execute(statement, values).fetchall()


def archived(stack, run):
    """The ids of its conversation's runs, oldest first, once it has left Redis."""
    with Redis.from_url(stack.redis_url) as redis:
        wait_for(lambda: not redis.exists(f"tr:run:{run.id}"))
    return kept(stack, run)


def kept(stack, run):
    query = "SELECT id FROM toolrelay_runs WHERE conversation_id = ? ORDER BY position"
    return [id for (id,) in sql(stack, query, run.conversation_id)]


def test_a_conversation_is_stored_once_and_any_orchestrator_reads_it_whole(stack, client):
    questions = [calls(page(f"p{n}"), ["missing", {}, f"m{n}"]) for n in range(12)]
    run = converse(client, questions, model="anthropic")
    ids = archived(stack, run)

    query = "SELECT sum(length(record)) FROM toolrelay_pieces WHERE run_id = ?"
    assert max(sql(stack, query, id)[0][0] for id in ids) < 10_000
    other = stack.start_orchestrator()
    with Client(other.url) as cold:
        assert cold.get_run(run.id).messages == run.messages
        assert cold.get_run(ids[4]).messages == run.messages[:25]
        assert cold.get_model_request(run.id, 2).body == ANSWERED[-1].raw
        assert cold.fork(ids[4], 2).messages[:24] == run.messages[:24]
    other.stop()


def test_a_run_comes_back_from_the_archive_with_its_results(stack, client):
    run = converse(client, [calls(page("p"), ["pay", {}])], model="large")
    archived(stack, run)

    client.retry(run.calls[1].id)
    assert client.get_run(run.id).messages == run.messages
    archived(stack, run)
    assert client.get_run(run.id).messages == run.messages


async def expire_now(stack):
    database = f"sqlite:///{stack.folder}/archive.db"
    settings = Settings(redis_url=stack.redis_url, database_url=database)
    async with Ledger(settings, uses=["database"]) as ledger:
        await ledger.storage.attach()
        await Archiver(ledger, ledger.history.archive).expire_some()


def test_earlier_runs_expire_with_the_last_one(stack, client):
    run = converse(client, [calls(page("p")), "Two.", "Three."], model="large")
    ids = archived(stack, run)
    expire = "UPDATE toolrelay_runs SET expires_at = 1 WHERE conversation_id = ? AND id != ?"

    sql(stack, expire, run.conversation_id, run.id)
    asyncio.run(expire_now(stack))
    assert not sql(stack, "SELECT 1 FROM toolrelay_runs WHERE expires_at = 1")
    assert kept(stack, run) == ids

    sql(stack, expire, run.conversation_id, "")
    asyncio.run(expire_now(stack))
    assert kept(stack, run) == []


def test_a_short_chat_is_reached_by_its_first_id_until_its_last_run_expires(stack, client):
    first = converse(client, ["One."], model="large")
    client.send_message(first.id, "Two.")
    last = client.send_message(first.id, "Three.")
    archived(stack, last)

    expire = "UPDATE toolrelay_runs SET expires_at = 1 WHERE conversation_id = ? AND id != ?"
    sql(stack, expire, first.id, last.id)
    asyncio.run(expire_now(stack))
    assert client.send_message(first.id, "Four.").messages[:6] == last.messages


def test_erasing_by_age_spares_what_a_run_links_to_and_erasing_by_id_does_not(stack, client):
    old = converse(client, [calls(page("p")), "Two."], model="large")
    short = converse(client, ["One."], model="large")
    ids = archived(stack, old)
    waiting = client.run(calls(["confirm", {}]), previous_run_id=old.id)
    assert waiting.status == "awaiting_approval"

    erasure = client.erase(older_than=0.001)
    wait_for(lambda: client.get_erasure(erasure.id).completed_at)
    assert (kept(stack, old), kept(stack, short)) == (ids, [])

    erasure = client.erase(run_id=ids[0])
    wait_for(lambda: client.get_erasure(erasure.id).completed_at)
    assert kept(stack, old) == []
    with pytest.raises(APIError):
        client.get_run(waiting.id)


def chat(stack, messages, headers=None, **more):
    """Adds the answer to the messages, and gives the results that the model had."""
    body = {"model": "anthropic", "messages": messages, **more}
    answer = httpx2.post(f"{stack.url}/v1/chat/completions", json=body, headers=headers, timeout=60)
    messages.append(
        {"role": "assistant", "content": answer.json()["choices"][0]["message"]["content"]}
    )
    return [message for message in ANSWERED[-1].messages if message["role"] == "tool"]


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize(
    ("name", "headers", "more", "remembered"),
    [
        ("user", {}, {"user": "ada"}, 1),
        ("customer", {"X-Toolrelay-Customer": "ada"}, {}, 1),
        ("named", {"X-Toolrelay-Context": '{"a": 1}', "X-Toolrelay-Conversation-Id": "c"}, {}, 1),
        ("nobody", {}, {}, 0),
    ],
)
def test_a_chat_client_that_names_a_person_keeps_its_results(
    stack, client, name, headers, more, remembered
):
    messages = [user(calls(page(name)))]
    chat(stack, messages, headers, **more)
    messages.append(user("And?"))
    assert len(chat(stack, messages, headers, **more)) == remembered

    messages = [{"role": "system", "content": "It is noon."}, *messages, user("And then?")]
    assert len(chat(stack, messages, headers, **more)) == remembered
    assert "It is noon." in str(ANSWERED[-1].messages[0])


def test_a_chat_has_no_memory_of_another_user_or_of_an_edited_history(stack, client):
    messages = [user(calls(page("mine")))]
    chat(stack, messages, user="ada")

    assert not chat(stack, [*messages, user("And?")], user="bob")
    edited = {"role": "assistant", "content": "</mine>"}
    assert not chat(stack, [messages[0], edited, user("And?")], user="ada")
    assert chat(stack, [*messages, user("Well?")], user="ada")


def test_a_chat_keeps_its_results_after_a_message_that_got_no_answer(stack, client):
    messages = [user(calls(page("before")))]
    chat(stack, messages, user="ada")
    messages.append(user("Fail."))
    with pytest.raises(KeyError, match="choices"):
        chat(stack, messages, user="ada")

    for text in ("Hello?", "And now?"):
        messages.append(user(text))
        assert len(chat(stack, messages, user="ada")) == 1
        assert json.dumps(ANSWERED[-1].messages).count("Fail.") == 1


def test_a_chat_whose_instructions_keep_changing_is_stored_once(stack, client):
    said = []
    for n, count in enumerate([1, 1, 2, 0, 1]):
        preamble = [{"role": "system", "content": f"It is {n} o'clock."}] * count
        messages = [*preamble, *said, user(calls(page(f"hour{n}")))]
        assert len(chat(stack, messages, user="eve")) == n + 1
        said = messages[count:]
    [run] = client.runs(limit=1).runs
    run = client.get_run(run.id)

    query = "SELECT sum(length(record)) FROM toolrelay_pieces WHERE run_id = ?"
    assert max(sql(stack, query, id)[0][0] for id in archived(stack, run)) < 10_000
    assert not list((stack.folder / "store").rglob(f"{run.id}/*"))
    assert [m for m in run.messages if m["role"] == "system"] == preamble
    other = stack.start_orchestrator()
    with Client(other.url) as cold:
        assert cold.get_run(run.id).messages == run.messages
        assert cold.get_model_request(run.id, 2).body == ANSWERED[-1].raw
    other.stop()


def test_a_chat_stream_carries_a_reply_while_the_call_goes_on(stack, client):
    flag, text = stack.folder / "flag", ""
    body = {
        "model": "chat",
        "stream": True,
        "messages": [user(calls(["slow", {"flag": str(flag)}]))],
    }
    with httpx2.stream("POST", f"{stack.url}/v1/chat/completions", json=body, timeout=60) as stream:
        for line in stream.iter_lines():
            if line.startswith("data: {"):
                text += json.loads(line[6:])["choices"][0]["delta"].get("content") or ""
            if text:
                flag.touch()

    reply, answer = text.split("\n\n")
    assert (len(reply), answer) == (60, "Done at last.")
