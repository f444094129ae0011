"""Files and history as callers meet them, with PostgreSQL, S3 and workers of both pools."""

import asyncio
import base64
import hashlib
import json
import subprocess
import sys
from datetime import UTC, datetime

import httpx2
import pytest
import redis

from tests.long.fleet import file_tools
from tests.long.fleet.file_tools import PNG
from tests.waiting import wait_for
from toolrelay import APIError, AsyncClient, File
from toolrelay.store.names import FILE_ID
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall, call_tool

APIS = ("chat", "responses", "anthropic")
DATA_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"


def script(request):
    """It reads the scan that it is told of, and when asked again describes every file it knows."""
    ids = list(dict.fromkeys(found[0] for found in FILE_ID.finditer(json.dumps(request.messages))))
    if request.turn:
        return "Seen." if DATA_URL in json.dumps(request.messages) else "Unseen."
    if request.question.startswith("Read"):
        return ToolCall("read_scan", {"scan": ids[0]})
    return ToolCall("describe", {"files": ids})


@pytest.fixture(scope="module")
def stack(tmp_path_factory, postgresql, s3):
    models = tmp_path_factory.mktemp("models") / "models.toml"
    tables = "".join(f'[models.{api}]\napi = "{api}"\n' for api in APIS)
    models.write_text(f"{tables}[models.scripted]\nimages = false\n")
    env = {
        "TOOLRELAY_STORE_URL": s3.new_store(),
        "TOOLRELAY_DATABASE_URL": postgresql.new_database(),
        "TOOLRELAY_MODELS_FILE": str(models),
        "TOOLRELAY_MAX_FILE_BYTES": "20000000",
        "TMPDIR": str(scratch := tmp_path_factory.mktemp("scratch")),
    }
    with LocalStack(
        file_tools.__file__, model=ScriptedModel(script, strict=True), env=env
    ) as stack:
        stack.start_worker(pool="prefork", concurrency=1)
        yield stack
        wait_for(lambda: not [path for path in scratch.rglob("*") if path.is_file()])


@pytest.fixture
def client(stack):
    return stack.client


def calling(client, tool, *arguments, **options):
    calls = [
        {"id": f"c{n}", "type": "function", "function": {"name": tool, "arguments": json.dumps(a)}}
        for n, a in enumerate(arguments)
    ]
    return client.call_tools(calls, tools=["*"], **options)


def archived(stack, *runs):
    with redis.Redis.from_url(stack.redis_url) as server:
        wait_for(lambda: not server.exists(*(f"tr:run:{run.id}" for run in runs)))


def command(stack, *words, **options):
    env = {"TOOLRELAY_URL": stack.url}
    return subprocess.run(
        [sys.executable, "-m", "toolrelay", *words],
        env=env,
        capture_output=True,
        text=True,
        **options,
    )


def test_a_model_sees_an_image_on_each_api_and_files_pass_to_forks_and_continuations(stack, client):
    scan = client.upload_file(b"an invoice", name="C:\\scans\\März.pdf", customer="ana")
    assert (scan.name, scan.media_type, scan.size) == ("März.pdf", "application/pdf", 10)
    options = {"tools": ["*"], "files": [scan], "customer": "ana"}
    runs = [client.run("Read it.", model=model, **options) for model in (*APIS, "scripted")]
    assert [run.output for run in runs] == ["Seen.", "Seen.", "Seen.", "Unseen."]
    first = runs[0]
    text, page = first.calls[0].files
    assert first.calls[0].result == {"text": text.as_result(), "pages": [page.as_result()]}
    assert [file.name for file in first.files] == ["März.pdf", "scan.txt", "image.png"]
    assert client.get_file(text.id).customer == "ana"
    sent = client.get_model_request(first.id, 2)
    events = list(client.events(first.id))

    archived(stack, *runs)
    assert client.get_run(first.id) == first
    assert (client.get_model_request(first.id, 2), list(client.events(first.id))) == (sent, events)
    assert client.fork(first.id, 2, model="anthropic").output == "Seen."
    assert client.fork(first.id, 1).calls[0].status == "succeeded"
    second = client.run("And now?", previous_run_id=first.id)
    contents = (b"an invoice", b"AN INVOICE", PNG)
    assert second.calls[0].result == [
        [file.name, file.size, hashlib.sha256(content).hexdigest()[:8], file.as_result()]
        for file, content in zip(first.files, contents, strict=True)
    ]
    assert client.runs(customer="ana", until=second.created_at).runs[-1].id == first.id


def test_a_tool_gets_only_its_runs_own_files(client):
    own, other = client.upload_file(b"a"), client.upload_file(b"b", customer="ben")
    asked = [{"files": [id]} for id in (own.id, other.id, "../../etc/passwd")]
    run = calling(client, "describe", *asked, files=[own])
    assert [call.status for call in run.calls] == ["succeeded", "invalid", "invalid"]
    assert "one of this run's files" in run.calls[1].content
    for id, words in ((other.id, "another customer's"), (own.id[:-8] + "0" * 8, "no such file")):
        with pytest.raises(APIError, match=rf"files\[1\].*{words}"):
            calling(client, "describe", asked[0], files=[own.id, id], customer="ana")


def test_an_approval_shows_a_files_name_and_the_tool_then_gets_the_file(client):
    file = client.upload_file(b"contract", name="deal.txt")
    run = calling(client, "describe", {"files": [file.id], "ask": True}, files=[file])
    assert run.calls[0].preview == "deal.txt"
    client.approve(run.calls[0])
    assert client.wait(run.id, until_ended=True).calls[0].result[0][:2] == ["deal.txt", 8]


def test_a_result_over_the_limit_becomes_a_file_and_a_file_over_its_limit_is_refused(
    client, tmp_path
):
    sizes = [{"text": "é", "times": times} for times in (400_000, 5_000_000, 11_000_000)]
    whole, as_file, too_large = calling(client, "repeat", *sizes).calls
    assert (whole.result, whole.files) == ("é" * 400_000, [])
    assert as_file.content.endswith(f"The whole result is in the file {as_file.result['id']}.]")
    saved = client.download_file(as_file.result["id"], to=tmp_path)
    assert (saved.name, saved.read_text()) == ("result.txt", "é" * 5_000_000)
    assert "TOOLRELAY_MAX_FILE_BYTES" in too_large.error.message
    with pytest.raises(APIError, match="TOOLRELAY_MAX_FILE_BYTES") as refusal:
        client.upload_file(b"x" * 20_000_001)
    assert refusal.value.status == 413

    async def up_and_down():
        async with AsyncClient(client.url, api_key="") as other:
            return await other.download_file((await other.upload_file(saved)).id, to=tmp_path)

    again = asyncio.run(up_and_down())
    assert (again.name, again.read_text()) == ("result-2.txt", saved.read_text())


def test_a_run_with_more_results_than_fit_in_memory_is_sent_whole(stack, client):
    asked = [{"text": f"{n:02}", "times": 400_000} for n in range(14)]
    run = calling(client, "repeat", *asked)
    assert [call.result for call in run.calls] == [a["text"] * a["times"] for a in asked]
    assert "chunked" in httpx2.get(f"{stack.url}/v1/runs/{run.id}").headers["transfer-encoding"]
    assert "This run is large" not in httpx2.get(f"{stack.url}/calls/{run.calls[-1].id}").text
    assert httpx2.get(f"{stack.url}/runs/{run.id}").is_success


@pytest.mark.parametrize("route", ["/v1/files/{}/content", "/files/{}"])
def test_a_file_cannot_run_as_a_page_or_break_a_header(stack, client, route):
    page = {"text": "<script>alert(1)</script>", "name": '../"\r\nX: é.html'}
    (file,) = calling(client, "write", page).files
    url = stack.url + route.format(file.id)
    headers = httpx2.get(url).headers
    assert headers["content-type"] == "application/octet-stream"
    assert "sandbox" in headers["content-security-policy"]
    assert headers["content-disposition"] == (
        "attachment; filename=\"___X_ _.html\"; filename*=UTF-8''___X_%20%C3%A9.html"
    )
    for wanted, status, text in (
        *(("1-6", 206, "script"), ("-2", 206, "t>"), ("23-99", 206, "t>"), ("25-", 416, None)),
        *(("0-1,3-4", 200, page["text"]), ("5-2", 200, page["text"])),
    ):
        response = httpx2.get(url, headers={"Range": f"bytes={wanted}"})
        assert (response.status_code, text and response.text) == (status, text)


def test_an_mcp_client_gets_an_image_as_an_image(stack):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "draw"}}
    accept = {"Accept": "application/json, text/event-stream"}
    text = httpx2.post(f"{stack.url}/mcp", json=body, headers=accept).text
    result = json.loads(text[text.index("{") :])["result"]
    assert result["content"][1] == {"type": "image", "data": DATA_URL[22:], "mimeType": "image/png"}


def test_call_tool_takes_files_and_lists_those_that_come_back():
    call = call_tool(file_tools.read_scan, {"scan": File(b"abc", "a.pdf")})
    assert [(file.name, file.size) for file in call.files] == [("scan.txt", 3), ("image.png", 70)]
    large = call_tool(file_tools.write, {"text": "x", "name": "a", "times": 2**21})
    assert "TOOLRELAY_STORE_URL" in large.error.message
    with pytest.raises(TypeError, match=r"text\.encode"):
        File("some text")


def test_the_command_line_uploads_and_downloads(stack, tmp_path):
    (tmp_path / "scan.pdf").write_bytes(b"abc")
    asked = command(
        stack, "run", "Read it.", "-f", "scan.pdf", "-m", "chat", "--json", cwd=tmp_path
    )
    run_id = json.loads(asked.stdout)["id"]
    assert f"toolrelay download {run_id}" in asked.stderr
    saved = command(stack, "download", run_id, cwd=tmp_path).stdout.split()
    assert [(tmp_path / name).read_bytes() for name in saved] == [b"ABC", PNG]


def test_an_outages_calls_are_retried_in_one_go_from_the_archive(stack, client, tmp_path):
    began, context = datetime.now(UTC), {"switch": str(tmp_path / "switch")}
    labels = [{"label": str(n)} for n in range(220)]
    runs = [calling(client, "flaky", *labels[half::2], context=context) for half in (0, 1)]
    (tmp_path / "switch").write_text("up")
    client.retry(runs[0].calls[0].id)
    archived(stack, *runs)
    words = ("retry", "--tool", "flaky", "--failed", "--since", "1h")
    unasked = command(stack, *words, stdin=subprocess.DEVNULL)
    assert "219 calls to retry. Skipped: 1 already retried." in unasked.stderr
    assert unasked.returncode == 2
    assert "219 failed calls can be retried" in httpx2.get(f"{stack.url}/tools/flaky/retry").text
    assert command(stack, *words, "--yes").stdout == "Retried 219 calls\n"
    wait_for(lambda: client.stats(window=90 * 86400)[0].by_status.get("succeeded") == 220)
    assert client.retry_failed("flaky", since=began).skipped == {"already_retried": 220}
    assert 'aria-current="true">90d' in httpx2.get(f"{stack.url}/?window=7776000").text


def test_runs_go_on_without_the_database_and_no_result_is_lost_without_the_store(
    stack, client, postgresql, s3
):
    def failing():
        return {check.name for check in client.doctor() if check.status == "failed"}

    postgresql.kill()
    try:
        run = calling(client, "repeat", {"text": "a", "times": 2})
        assert run.calls[0].result == "aa"
        assert 'toolrelay_storage_up{kind="database"} 0' in httpx2.get(f"{stack.url}/metrics").text
        assert "The database does not answer" in httpx2.get(stack.url).text
        s3.kill()
        try:
            large = calling(client, "repeat", {"text": "b", "times": 100_000}, max_wait=0)
            wait_for(lambda: any("store.unavailable" in worker.logs() for worker in stack.workers))
            assert failing() == {"database", "store"}
        finally:
            s3.start()
        assert client.wait(large.id).calls[0].result == "b" * 100_000
    finally:
        postgresql.start()
    archived(stack, run, large)
    assert client.get_run(run.id) == run
