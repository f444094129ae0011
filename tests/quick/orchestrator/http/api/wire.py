"""Plain HTTP, so that the tests see what any client would."""

import json
from pathlib import Path

import httpx2

DESK = Path(__file__).with_name("desk.py")


def connect(url, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx2.Client(base_url=url, headers=headers, timeout=90)


def calling(tool, arguments=None, *, call_id="c1", **fields):
    """The body of POST /v1/tool-calls for one call."""
    function = {"name": tool, "arguments": json.dumps(arguments or {})}
    call = {"id": call_id, "type": "function", "function": function}
    return {"tool_calls": [call], "tools": ["*"], **fields}


def run_tool(http, tool, arguments=None, **fields):
    """The run, once it has ended or needs a person."""
    response = http.post("/v1/tool-calls?wait=60", json=calling(tool, arguments, **fields))
    assert response.status_code == 200, response.text
    return response.json()


def problem(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert body["status"] == status
    assert all(body[name] for name in ("type", "title", "detail"))
    return body


def faulty_fields(response):
    return [error["field"] for error in problem(response, 422)["errors"]]


def frames(lines):
    """Each server-sent event as a dict of its fields, without the comments."""
    frame = {}
    for line in lines:
        if line and not line.startswith(":"):
            name, _, value = line.partition(": ")
            frame[name] = value
        elif frame:
            yield frame
            frame = {}
