"""A scripted stand-in for a model, so that the desk needs no key: python researcher.py.

A question is "ARTICLE: QUESTION", or "Back issues: QUESTION". Everything else is real.
"""

import json

from toolrelay.testing import ScriptedModel, ScriptedRequest, ToolCall


def script(request: ScriptedRequest) -> str | list[ToolCall]:
    where, _, question = request.question.partition(": ")
    last = request.results[-1] if request.results else ""
    if where == "Back issues":
        return last or [ToolCall("search_back_issues", {"question": question})]
    if not last or "Your next call opens a new session" in last:
        # The two calls share a session, so they run in this order.
        return [ToolCall("open_library"), ToolCall("follow_link", {"text": where})]
    pages = [json.loads(result) for result in request.results if result.startswith("{")]
    if not (paragraphs := pages[-1]["paragraphs"] if pages else []):
        return last
    if last.startswith("{"):
        return [ToolCall("relevance", {"question": question, "passage": p}) for p in paragraphs]
    scores = map(float, request.results[-len(paragraphs) :])
    return str(max(zip(scores, paragraphs, strict=True))[1])


if __name__ == "__main__":
    ScriptedModel(script).serve("127.0.0.1", 8021)
