"""The people and programs outside: they start runs, decide approvals and read the outcome."""

import asyncio
import random
import time
from collections import defaultdict

from toolrelay import APIError, AsyncClient, Call

from . import chats
from .cluster import APIS, LEASE
from .errands import Errands

_RUNS_PER_CONVERSATION = 4
_OPEN = ("queued", "running", "awaiting_approval")
_GIVE_UP_SECONDS = 120


def _without_revision(decision):
    """An orchestrator of format 1 refuses the revision that the client's own methods send."""

    def decide(client, call):
        return client._perform(client._link.post(Call, f"/v1/calls/{call.id}/{decision}"))

    return decide


class Callers:
    def __init__(self, cluster, seed, tasks, first=0):
        self.accepted = defaultdict(set)
        self.approvals = {}
        self.messages = defaultdict(list)
        self.told = []
        self.cancelled = set()
        self.watch_every = 5
        """One run in this many is read as soon as it has ended, to see that it stays that way."""
        self._watched = set()
        self.refusals = []
        self.errands = Errands(cluster)
        self._cluster = cluster
        self._seed = seed
        self._tasks = tasks
        self._clients = {}
        self._submitted = self._errands_sent = self._chats_started = first
        self._submissions = set()
        self._few_at_once = asyncio.Semaphore(16)

    async def close(self):
        await self.errands.close()
        for client in self._clients.values():
            await client.close()

    def submit(self, count, kind="run"):
        for number in range(self._submitted, self._submitted + count):
            for _ in range(2 if number % 10 == 0 else 1):  # An impatient caller sends it twice.
                self._in_background(self._start(kind, number))
        self._submitted += count

    def send_errands(self, count):
        """Only for a fleet with no release's processes, since those have other rules."""
        for number in range(self._errands_sent, self._errands_sent + count):
            self._in_background(self.errands.run(number))
        self._errands_sent += count

    def start_chats(self, count):
        """Only for a fleet with no release's processes, since those take no messages."""
        for number in range(self._chats_started, self._chats_started + count):
            self._in_background(self._chat(number))
        self._chats_started += count

    async def submit_forever(self, runs_per_second):
        while True:
            self.submit(1)
            await asyncio.sleep(1 / runs_per_second)

    async def cancel(self, key):
        self.cancelled.add(key)
        for run_id in self.accepted[key]:
            await self._ask(AsyncClient.cancel_run, run_id)

    async def decide_forever(self):
        while True:
            page = await self._ask(AsyncClient.calls, status="awaiting_approval")
            await asyncio.gather(*map(self._decide, page.calls if page else ()))
            await asyncio.sleep(0.2)

    async def watch_forever(self):
        while True:
            await self._read_ended()
            await asyncio.sleep(0.7)

    async def settle(self, patience):
        """Wait until nothing is open, or until nothing has changed for `patience` seconds."""
        await asyncio.gather(*self._submissions)
        last, since = None, time.monotonic()
        while (still_open := await self._open_work()) and time.monotonic() < since + patience:
            if still_open != last:
                last, since = still_open, time.monotonic()
            await asyncio.sleep(0.5)

    async def read_everything(self, earlier):
        """The ids of every run that is listed. Then those runs and their traces, but `earlier`."""
        children = not self._cluster.has_run_format_1
        listed = {run.id for run in await self._list("runs", children=children)}
        ids = sorted(listed - earlier)
        runs = await asyncio.gather(*(self._ask(AsyncClient.get_run, id) for id in ids))
        traces = await asyncio.gather(*(self._ask(AsyncClient.trace, id) for id in ids))
        read = [(run, trace) for run, trace in zip(runs, traces, strict=True) if run and trace]
        return listed, [run for run, _ in read], {run.id: trace for run, trace in read}

    async def read_usage(self):
        page = await self._ask(AsyncClient.usage, group_by=["customer", "tool"])
        return page.usage if page else []

    def _in_background(self, work):
        self._submissions.add(submission := self._tasks.create_task(work))
        submission.add_done_callback(self._submissions.remove)

    async def _start(self, kind, number):
        key, conversation = f"{kind}{number}", f"talk{number // _RUNS_PER_CONVERSATION}"
        customer = number // _RUNS_PER_CONVERSATION % 5
        owner = {"customer": f"c{customer}", "priority": "low" if customer == 4 else "normal"}
        run = await self._ask(
            AsyncClient.start,
            key,
            tools=["*"],
            idempotency_key=key,
            conversation_id=conversation,
            context={"conversation": conversation},
            metadata={"key": key},
            stream=number % 4 == 0,
            model=APIS[number % len(APIS)],
            **{} if self._cluster.has_run_format_1 else owner,
        )
        if run:
            self.accepted[key].add(run.id)
            if number % self.watch_every == 0:
                self._watched.add(run.id)

    async def _chat(self, number):
        key, dice = f"chat{number}", random.Random(f"{self._seed}/chat{number}")
        options = {"conversation_id": key, "context": {"conversation": key}, "tools": ["*"]}
        model = APIS[number % len(APIS)]
        if not (
            run := await self._ask(
                AsyncClient.start, key, idempotency_key=key, model=model, **options
            )
        ):
            return
        self.accepted[key].add(run.id)

        async def write(text, delay):
            await asyncio.sleep(delay)
            send = AsyncClient.send_message
            if await self._ask(send, run.id, f" {text}", idempotency_key=text, max_wait=0):
                self.messages[key].append(text)

        await asyncio.gather(
            *(write(f"{key}/{n}", dice.uniform(0, n + 0.5)) for n in range(chats.MESSAGES))
        )

    async def _read_ended(self):
        page = await self._ask(AsyncClient.runs, status="completed")
        for id in self._watched.intersection(run.id for run in page.runs) if page else ():
            self._watched.remove(id)
            self.told += filter(None, [await self._ask(AsyncClient.get_run, id)])

    async def _decide(self, call):
        deny, approve = AsyncClient.deny, AsyncClient.approve
        if self._cluster.has_run_format_1:
            deny, approve = _without_revision("deny"), _without_revision("approve")
        if random.Random(f"{self._seed}/{call.arguments['label']}").random() < 0.25:
            await self._ask(deny, call)
        else:
            self.approvals.setdefault(call.id, time.time())
            await self._ask(approve, call)

    async def _open_work(self):
        lists = [self._list(kind, status=status) for kind in ("runs", "calls") for status in _OPEN]
        return {(item.id, item.status) for items in await asyncio.gather(*lists) for item in items}

    async def _list(self, kind, **filters):
        found, cursor = [], None
        while page := await self._ask(
            getattr(AsyncClient, kind), limit=200, cursor=cursor, **filters
        ):
            found += getattr(page, kind)
            if not (cursor := page.next):
                break
        return found

    async def _ask(self, method, *args, **kwargs):
        """Try the orchestrators as a load balancer would. None, with a note, if it is refused."""
        async with self._few_at_once:
            deadline = time.monotonic() + _GIVE_UP_SECONDS
            while True:
                try:
                    return await method(self._any_client(), *args, **kwargs)
                except APIError as error:
                    if error.status not in (None, 503) or time.monotonic() > deadline:
                        self.refusals.append(
                            f"{method.__name__}{args!s:.80}: {error.status} {error}"
                        )
                        return None
                await asyncio.sleep(0.1)

    def _any_client(self):
        url = random.choice(self._cluster.live("orchestrator")).process.url
        if url not in self._clients:
            self._clients[url] = AsyncClient(url, api_key="", timeout=2 * LEASE, max_retries=0)
        return self._clients[url]
