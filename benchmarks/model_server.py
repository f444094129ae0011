"""The one scripted model that every system asks, in a process of its own."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from toolrelay.testing import ScriptedModel, ScriptedRequest, ToolCall

from .processes import HOST, free_port, is_listening, running
from .workload import Plan, digest


@dataclass(frozen=True)
class ModelServer:
    url: str
    pid: int


async def script(request: ScriptedRequest) -> str | list[ToolCall]:
    plan, turn = Plan.of(request.question), request.turn
    if turn == plan.iterations:
        return digest(request.results)
    return [ToolCall("mirror", {"text": text}) for text in plan.texts(turn)]


@contextmanager
def model_server() -> Iterator[ModelServer]:
    port = free_port()
    with running("model", [sys.executable, "-m", __name__, str(port)]) as child:
        child.wait_until(lambda: is_listening(port))
        yield ModelServer(f"http://{HOST}:{port}/v1", child.pid)


if __name__ == "__main__":
    ScriptedModel(script).serve(HOST, int(sys.argv[1]))
