"""Server replies, written briefly, and the two ways that these tests read them."""

import asyncio
import itertools
import json
from dataclasses import dataclass, field

from toolrelay.config.models import ModelConfig, Server
from toolrelay.config.settings import Settings
from toolrelay.orchestrator.providers import ModelError, Models, Prompt, Reply, judge_failure
from toolrelay.orchestrator.providers.apis import APIS
from toolrelay.orchestrator.providers.request import build_request
from toolrelay.records import ToolSpec
from toolrelay.testing.scripted import RawReply, ScriptedModel

ABSENT = object()
FIND = ToolSpec(name="find", description="Find.", parameters={"type": "object"}, version="1")


def present(**fields):
    return {name: value for name, value in fields.items() if value is not ABSENT}


def call(arguments="{}", *, id="call_1", name="find", **extra):
    function = present(name=name, arguments=arguments)
    return present(id=id, type="function", function=function, **extra)


def completion(*calls, content=None, finish="tool_calls", usage=ABSENT, **extra):
    message = present(role="assistant", content=content, tool_calls=list(calls) or ABSENT) | extra
    return present(choices=[present(index=0, message=message, finish_reason=finish)], usage=usage)


def chunk(*calls, finish=None, **delta):
    if calls:
        delta["tool_calls"] = list(calls)
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def piece(arguments=ABSENT, *, index=ABSENT, id=ABSENT, name=ABSENT, **extra):
    return present(index=index, id=id, function=present(name=name, arguments=arguments), **extra)


def question(**changes):
    fields = {
        "model": "m",
        "messages": [{"role": "user", "content": "Hello"}],
        "tools": [FIND],
        "tool_choice": None,
        "params": {},
        "stream": False,
        "max_calls": 128,
        "taken_ids": (),
    }
    return Prompt(**fields | changes)


def config(api="chat", **changes):
    server = Server("http://127.0.0.1:9/v1", "", "", "")
    return ModelConfig(**{"name": "m", "model": "m", "server": server, "api": api} | changes)


def read(body, api="chat", model=None, **changes):
    asked = question(**changes)
    request = build_request(asked, model or config(api))
    return APIS[api].read_reply(json.loads(json.dumps(body)), asked, request)


def settings(url, key=None, **changes):
    return Settings(OPENAI_BASE_URL=url, OPENAI_API_KEY=key, ANTHROPIC_BASE_URL=url, **changes)


@dataclass
class Exchange:
    reply: object = None
    error: ModelError | None = None
    retries: list = field(default_factory=list)
    deltas: list = field(default_factory=list)
    requests: list = field(default_factory=list)


async def ask_with(settings, asked=None):
    """Try for as long as the rules say, with no pause between the tries."""
    seen, models, asked = Exchange(), Models(settings), asked or question()
    try:
        for attempt in itertools.count(1):
            outcome, _ = await models.get(asked.model).try_once(asked, on_delta=seen.deltas.append)
            if isinstance(outcome, Reply):
                seen.reply = outcome
                break
            verdict = judge_failure(
                outcome, attempt, max_attempts=settings.model_attempts, others=[]
            )
            if verdict.is_final:
                raise outcome
            seen.retries.append(verdict)
    except ModelError as error:
        seen.error = error
    finally:
        await models.close()
    return seen


def ask(*replies, asked=None, **changes):
    """Ask over real HTTP. Each attempt gets the next reply, and the last is repeated."""
    with ScriptedModel(lambda _: replies[min(len(server.requests), len(replies)) - 1]) as server:
        seen = asyncio.run(ask_with(settings(server.url, **changes), asked))
    seen.requests = server.requests
    return seen


class Picky:
    """One model on a server that refuses each request for which `objects` gives words."""

    def __init__(self, objects, api="chat", reply="Done.", status=400):
        self.refused, self.taken = [], []
        self._objects, self._api, self._reply, self._status = objects, api, reply, status

    async def _answer(self, request):
        if not (said := self._objects(request.raw)):
            self.taken.append(request.raw)
            return self._reply
        self.refused.append(request.raw)
        return RawReply(
            {"error": {"message": said} if isinstance(said, str) else said}, status=self._status
        )

    def use(self, action):
        async def run(url):
            models = Models(settings(url, model_api=self._api))
            try:
                return await action(models)
            finally:
                await models.close()

        with ScriptedModel(self._answer) as server:
            return asyncio.run(run(server.url))

    def ask(self, *prompts, **options):
        """For each prompt in turn, its outcome and how many of its requests were refused.

        A prompt with turns of this model's own is given as a function of the model's config.
        """

        async def each(models):
            results = []
            for prompt in prompts:
                before = len(self.refused)
                prompt = prompt(models.get("m").config) if callable(prompt) else prompt
                outcome, _ = await models.get("m").try_once(prompt, **options)
                results.append((outcome, len(self.refused) - before))
            return results

        return self.use(each)


def tool_with(name="find", strict=False, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return FIND.model_copy(update={"name": name, "parameters": schema, "strict": strict})


def rows(table):
    """For `parametrize`: a table whose keys name its rows."""
    return {"argvalues": list(table.values()), "ids": list(table)}
