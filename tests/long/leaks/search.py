"""Asking every route about everything in the scene. A new route is found by itself."""

import json
import re
from itertools import product

from fastapi.routing import iter_route_contexts

from tests.long.leaks.scene import ENDING, TOKEN, key
from tests.waiting import wait_for
from toolrelay.orchestrator.http import dashboard

_CALLS = [
    {"id": name, "function": {"name": name, "arguments": "{}"}} for name in ("raises", "declines")
]
_RUN = {"tools": ["*"], "secrets": {"token": TOKEN}}
_QUESTION = json.dumps([["raises", "declines"]])
_CHAT = {"model": "scripted", "messages": [{"role": "user", "content": _QUESTION}]}
_MCP = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
# Requests beside a route's plainest one, which has no query and an empty body.
_ALSO = {
    "GET /search": [{"params": {"q": "ana"}}],
    "GET /customer": [{"params": {"id": "ana"}}],
    "GET /v1/runs": [{"params": {"children": True}}],
    "POST /v1/runs": [
        {"json": {**_RUN, "input": _QUESTION}, "params": {"wait": 30}},
        {"json": {**_RUN, "input": _QUESTION, "stream": True}},
    ],
    "POST /v1/tool-calls": [{"json": {**_RUN, "tool_calls": _CALLS}, "params": {"wait": 30}}],
    "POST /v1/chat/completions": [{"json": _CHAT}, {"json": {**_CHAT, "stream": True}}],
    "POST /mcp": [
        {"json": {**_MCP, "params": {"name": name}}} for name in ("fails_to_render", "http_500")
    ],
    "POST /v1/calls/{call_id}/answer": [{"json": {"answer": "No"}}],
}


def routes(scene):
    document = scene.http.get("/openapi.json").json()
    found = {(m.upper(), path) for path, methods in document["paths"].items() for m in methods}
    for route in iter_route_contexts(dashboard.router.routes):
        found |= {(method, route.path) for method in route.methods or ()}
    # Cancelling comes last, so that the other actions find calls that still wait.
    return sorted(found, key=lambda route: (route[1].endswith("cancel"), route))


class Search:
    def __init__(self, scene):
        self._scene = scene
        ops = scene.clients["operate"]
        listed = self._get("/v1/runs", children=True, limit=100)["runs"]
        runs = [ops.get_run(run["id"]) for run in listed]
        self._last_event = {run.id: ops.trace(run.id)[-1].id for run in runs}
        erasure = scene.http.post("/v1/erasures", json={"customer": "nobody"}, headers=_as("erase"))
        self._values = {
            "run_id": [run.id for run in runs],
            "call_id": [call.id for run in runs for call in run.calls],
            "file_id": [file.id for run in runs for file in run.files],
            "name": ["default", *(name for name in ENDING if "raises" in name or "_500" in name)],
            "iteration": [1, 2, 3],
            "model": ["fragile"],
            "erasure_id": [erasure.json()["id"]],
            "token": ["none"],
            "group_id": [group.id for group in wait_for(ops.error_groups)[:3]],
        }

    def ask(self, who, method, path):
        """The status and the text of each answer."""
        names = re.findall(r"{(\w+)", path)
        plainest = {} if method == "GET" else {"json" if path.startswith("/v1") else "data": {}}
        for values in product(*(self._values[name] for name in names)):
            given = dict(zip(names, values, strict=True))
            url = re.sub(r"{(\w+)[^}]*}", lambda found, given=given: str(given[found[1]]), path)
            for options in [plainest, *_ALSO.get(f"{method} {path}", [])]:
                with self._scene.http.stream(method, url, headers=_as(who), **options) as answer:
                    text = self._read(answer, given.get("run_id"))
                yield answer.status_code, f"{dict(answer.headers)}\n{text}"

    def _read(self, answer, run_id):
        if not (run_id and "event-stream" in answer.headers.get("content-type", "")):
            return answer.read().decode(errors="replace")
        text = ""
        for piece in answer.iter_text():  # A run that still waits has a stream with no end.
            text += piece
            if f"id: {self._last_event[run_id]}\n" in text and text.endswith("\n\n"):
                break
        return text

    def _get(self, path, **params):
        return self._scene.http.get(path, params=params, headers=_as("operate")).json()


def _as(who):
    return {
        "Authorization": f"Bearer {key(who)}",
        "Accept": "application/json, text/event-stream",
        "Sec-Fetch-Site": "same-origin",
    }
