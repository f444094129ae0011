"""Use the methods of this Python's `Client` and `AsyncClient` on the shop at TOOLRELAY_URL.

It follows the last release's docs, and prints the name of any method that it has not used.
"""

import asyncio
import inspect
import json
import os
from datetime import UTC, datetime
from pathlib import Path

from toolrelay import APIError, AsyncClient, Client


class Recorder:
    """Makes either client awaitable, and notes which of its methods were used."""

    def __init__(self, client):
        self.client, self.used = client, set()

    def __getattr__(self, name):
        async def method(*args, **kwargs):
            self.used.add(name)
            result = getattr(self.client, name)(*args, **kwargs)
            if inspect.isasyncgen(result):
                return [item async for item in result]
            return await result if inspect.isawaitable(result) else result

        return method


async def ask(client, tool, arguments, **options):
    return await client.run(json.dumps([[tool, arguments]]), tools=[tool], **options)


async def refusal(request):
    try:
        await request
    except APIError as error:
        return error.status, error.type
    raise AssertionError("The request was not refused.")


async def run_and_read(client):
    began = datetime.now(UTC)
    run = await ask(client, "pay", {"label": "client"}, stream=True, metadata={"n": 1})
    assert (run.output, run.metadata, run.usage.total_tokens > 0) == ("Saw 1 results.", {"n": 1}, 1)
    assert await client.get_run(run.id) == run
    assert await client.get_call(run.calls[0].id) == run.calls[0]
    assert (await client.calls(tool="pay", since=began)).calls == run.calls
    assert [r.id for r in (await client.runs(conversation_id=run.conversation_id)).runs] == [run.id]
    events = list(await client.events(run.id))
    assert events == await client.trace(run.id)
    assert {"model.delta", "call.progress", "run.finished"} <= {event.type for event in events}
    assert list(await client.events(run.id, after=2)) == events[2:]

    first = await client.start("[]", tools=["*"], idempotency_key=run.id)
    assert (await client.run("[]", tools=["*"], idempotency_key=run.id)).id == first.id
    reused = client.run("[ ]", tools=["*"], idempotency_key=run.id)
    assert await refusal(reused) == (422, "idempotency_key_reused")
    assert await refusal(client.get_run("run_" + "0" * 20)) == (404, "not_found")

    item = {"type": "function_call", "call_id": "c", "name": "decline", "arguments": "{}"}
    (output,) = (await client.call_tools([item], tools=["decline"])).messages
    assert output == {"type": "function_call_output", "call_id": "c", "output": "We are closed."}


async def decide(client):
    edited, denied, cancelled = [await ask(client, "refund", {"label": label}) for label in "abc"]
    assert edited.calls[0].preview == "Refund a"
    for _ in range(2):  # A decision is safe to repeat.
        await client.approve(edited.calls[0].id, arguments={"label": "less"}, reason="Less.")
    assert (await client.wait(edited.id, until_ended=True)).calls[0].result["did"] == "less"
    assert (await client.deny(denied.calls[0].id, reason="No.")).status == "denied"
    assert await refusal(client.approve(denied.calls[0].id)) == (409, "conflict")
    assert (await client.cancel_run(cancelled.id)).status == "cancelled"

    (late,) = (await ask(client, "hurry", {})).calls
    assert (late.status, late.in_doubt) == ("timed_out", True)
    assert (await client.resolve(late.id, happened=True, note="Seen.")).resolution.note == "Seen."
    assert (await client.retry(edited.calls[0].id)).retry_of == edited.calls[0].id


async def wait_elsewhere(client):
    asking = await ask(client, "choose", {})
    await client.answer(asking.awaiting[0], "Savings", person="Ana")
    assert (await client.wait(asking.id)).calls[0].result == "Savings"

    job = await client.start('[["render", {"label": "client"}]]', tools=["render"])
    while not (job.calls and job.calls[0].waiting_for == "completion"):
        job = await client.wait(job.id, max_wait=0.1)
    assert (await client.complete(job.calls[0], {"frames": 24})).result == {"frames": 24}

    signing = await ask(client, "sign", {"label": "client"}, secrets={"pen": "first"})
    await client.set_secrets(signing.id, {"pen": "second"})
    await client.approve(signing.awaiting[0])
    assert (await client.wait(signing.id, until_ended=True)).calls[0].result == "Signed."


async def serve_a_customer(client):
    customer = f"customer-{type(client.client).__name__}-{os.getpid()}"
    notes = await client.upload_file(b"quiet", name="notes.txt", customer=customer)
    assert await client.get_file(notes.id) == notes
    arguments = {"label": "client", "document": notes.id}
    run = await ask(client, "shout", arguments, files=[notes], customer=customer)
    assert Path(await client.download_file(run.files[-1].id)).read_bytes() == b"QUIET"
    assert (await client.get_model_request(run.id, 1)).api == "chat"
    assert (await client.fork(run.id, 2)).output == run.output

    erasure = await client.erase(customer=customer)
    while erasure.status != "completed":
        await asyncio.sleep(0.1)
        erasure = await client.get_erasure(erasure.id)
    assert erasure.runs == 2
    while not (await client.audit(customer=customer, action="erase")).entries:
        await asyncio.sleep(0.1)
    assert (await client.usage(customer=customer)).usage[0].runs == 2


async def operate(client):
    assert (await client.pause("ship")).paused
    run = await client.start('[["ship", {"label": "held"}]]', tools=["ship"])
    while not run.calls:
        run = await client.wait(run.id, max_wait=0.1)
    assert (await client.cancel_call(run.calls[0].id, reason="No.")).status == "cancelled"
    assert not (await client.resume("ship")).paused

    assert (await client.retry_failed("ship", since=run.created_at, dry_run=True)).retried == 0
    assert "pay" in [tool.name for tool in await client.tools()]
    assert (await client.definitions(["pay"], format="responses"))[0]["name"] == "pay"
    assert next(tool for tool in await client.stats() if tool.name == "pay").calls > 0
    assert "default" in [queue.name for queue in await client.queues()]
    assert (await client.get_queue("default")).workers == 1
    assert [worker.name for worker in await client.workers()] == ["worker"]
    assert await refusal(client.forget_queue("default")) == (409, "conflict")
    assert {check.status for check in await client.doctor()} <= {"ok", "warning"}


async def main():
    for kind in (Client, AsyncClient):
        client = Recorder(kind())
        for part in (run_and_read, decide, wait_elsewhere, serve_a_customer, operate):
            await part(client)
        await client.close()
        methods = {name for name, _ in inspect.getmembers(kind, inspect.isfunction)}
        print(*(name for name in methods - client.used if not name.startswith("_")))


asyncio.run(main())
