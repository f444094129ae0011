"""Joins the events of a stream into the response that a plain request would have got."""

from typing import Any

from ..calls import arguments_in
from ..failures import raise_if_error
from ..history import Item, text_of
from ..streamed_calls import StreamedCall, as_text, in_place_of_calls, reconcile
from ..streams import SizeLimit, ended_early
from ..untrusted import as_list, as_object, as_str, joined
from .reply import BETWEEN_MESSAGES, is_commentary

_CALL = "function_call"


class _Calls:
    """Finds the call that an event is about. Servers omit, reuse and change ids and indexes."""

    def __init__(self) -> None:
        self.all: list[StreamedCall] = []
        self._known: dict[tuple[str, int | None], StreamedCall] = {}

    def describe(self, item: Item, index: int | None, *, ended: bool) -> None:
        call_id, item_id = as_str(item.get("call_id")), as_str(item.get("id"))
        call = self._known.get((call_id, index)) if call_id else None
        if call is None:
            call = self._find(index, call_id, item_id)
            if call is None or (call.name and (call.ended or not ended)):
                call = self._begin()
        _describe(call, item)
        call.ended |= ended
        self._remember(call, index, call_id, item_id)

    def about(self, event: Item, index: int | None) -> StreamedCall:
        item_id = as_str(event.get("item_id"))
        if (call := self._find(index, item_id)) is None:
            call = self._begin()
            call.item_id = item_id
            self._remember(call, index, item_id)
        return call

    def _find(self, index: int | None, *ids: str) -> StreamedCall | None:
        keys = [(each, at) for each in ids if each for at in (index, None)]
        return next((self._known[key] for key in (*keys, ("", index)) if key in self._known), None)

    def _begin(self) -> StreamedCall:
        self.all.append(StreamedCall(ended=False))
        return self.all[-1]

    def _remember(self, call: StreamedCall, index: int | None, *ids: str) -> None:
        self._known |= {(each, at): call for each in (*ids, "") for at in (index, None)}


def _describe(call: StreamedCall, item: Item) -> StreamedCall:
    call.describe(item, item.get("call_id"), item.get("name"), arguments_in(item))
    call.item_id = as_str(item.get("id")) or call.item_id
    return call


def _as_item(call: StreamedCall) -> Item:
    item = {**call.fields, "type": _CALL, "arguments": call.arguments()}
    return item | {"status": "completed"} if item.get("status") == "in_progress" else item


def _besides_calls(items: list[Item]) -> tuple[int, int]:
    others = [item for item in items if item.get("type") != _CALL]
    texts = [text_of(item.get("content")) for item in others if item.get("type") == "message"]
    return sum(map(bool, texts)), len(others)


class ResponseJoiner:
    """Items are taken only once they are done: until then, their encrypted reasoning is partial."""

    def __init__(self) -> None:
        self.finished = False
        self._response: dict[str, Any] = {}
        self._items: list[Item] = []
        self._calls = _Calls()
        self._in_commentary = False
        self._text: list[str] = []
        self._begun = 0
        self._separator = ""
        self._kept, self._shown = SizeLimit(), SizeLimit()
        self._pieces, self._versions = SizeLimit(), SizeLimit()

    def add(self, event: object) -> str:
        raise_if_error(event)
        fields = as_object(event)
        item, index = as_object(fields.get("item")), fields.get("output_index")
        index = index if isinstance(index, int) else None
        match fields.get("type"):
            case "response.output_item.added":
                self._begun += 1
                if item.get("type") == _CALL:
                    self._versions.count(item)
                    self._calls.describe(item, index, ended=False)
                elif item.get("type") == "message":
                    self._in_commentary = is_commentary(item)
                    self._separator = BETWEEN_MESSAGES if self._text else ""
            case "response.output_text.delta" | "response.refusal.delta":
                return self._show(as_str(fields.get("delta")))
            case "response.function_call_arguments.delta":
                self._pieces.count(piece := as_text(fields.get("delta")))
                self._calls.about(fields, index).pieces.append(piece)
            case "response.function_call_arguments.done":
                self._versions.count(fields)
                call = self._calls.about(fields, index)
                call.versions.append(as_text(fields.get("arguments")))
            case "response.output_item.done":
                self._items.append(item)
                self._kept.count(item)
                if item.get("type") == _CALL:
                    self._calls.describe(item, index, ended=True)
            case "response.completed" | "response.incomplete" | "response.failed" as ending:
                status = ending.removeprefix("response.")
                self._response = {"status": status, **as_object(fields.get("response"))}
                self.finished = True
        return ""

    def whole(self) -> dict[str, Any]:
        # Without a closing event, `[DONE]` ends a reply whose items are all done.
        if not (self._response or (self.finished and len(self._items) >= max(self._begun, 1))):
            raise ended_early()
        # Some servers leave the items out of the last event, and some send them only there.
        last = [as_object(item) for item in as_list(self._response.get("output"))]
        listed = [_describe(StreamedCall(), item) for item in last if item.get("type") == _CALL]
        calls = [_as_item(call) for call in reconcile(self._calls.all, listed)]
        if any(i.get("type") == _CALL and i.get("status") == "incomplete" for i in self._items):
            calls = [call | {"status": "incomplete"} for call in calls]
        output = in_place_of_calls(max(last, self._items, key=_besides_calls), _CALL, calls)
        if self._text and not _besides_calls(output)[0]:  # The text came only in pieces.
            content = [{"type": "output_text", "text": joined(self._text)}]
            output = [item for item in output if item.get("type") != "message"]
            output.append({"type": "message", "role": "assistant", "content": content})
        return {**self._response, "output": output}

    def _show(self, text: str) -> str:
        self._shown.count(text)
        if self._in_commentary or not text:
            return ""
        self._text.append(text := self._separator + text)
        self._separator = ""
        return text
