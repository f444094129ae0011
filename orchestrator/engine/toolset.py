"""Which of the catalog's tools a run may use, and what becomes of a call to one."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase, translate
from functools import lru_cache, reduce
from itertools import compress
from operator import or_
from typing import Any

from toolrelay.errors import InvalidArguments
from toolrelay.ledger.codec import NewCall
from toolrelay.ledger.snapshot import Snapshot
from toolrelay.ledger.toolsets import Toolset
from toolrelay.ledger.transcripts.plan import Plan
from toolrelay.records import CallStatus, Format, ToolSpec, tool_definition
from toolrelay.records.outcome import Outcome
from toolrelay.schemas.checking import screen_arguments

from ..providers import RequestedCall
from .repeats import arguments_digest

_MAX_NAME_CHARS = 64
_MAX_NAMES_LISTED = 50
_PATTERNS_PER_TURN = 16
_WILDCARDS = frozenset("*?[")


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


async def select(
    catalog: Snapshot, wanted: Sequence[str], allowed: Sequence[str] | None
) -> Mapping[str, ToolSpec]:
    """The tools that match the request's patterns and, where its key has any, those too."""
    masks = await _masks(catalog, wanted, allowed)
    chosen = f"{reduce(or_, masks, 0):b}"[::-1]
    return dict(compress(catalog.tools.items(), map("1".__eq__, chosen)))


async def toolset_for(catalog: Snapshot, plan: Plan) -> Toolset:
    """The tools that a run's first request fixes."""
    catalog = catalog.for_new_run()
    selected = await select(catalog, plan.tools, plan.allowed_tools)
    above = plan.descent.tools if plan.descent else ()
    return _toolset(catalog, tuple(name for name in selected if name not in above))


@lru_cache(maxsize=32)  # Runs with the same tools then share the work of finding its digest.
def _toolset(catalog: Snapshot, names: tuple[str, ...]) -> Toolset:
    return Toolset({name: catalog.tools[name] for name in names})


async def first_unmatched(
    catalog: Snapshot, wanted: Sequence[str], allowed: Sequence[str] | None
) -> int | None:
    """The index of the first pattern that selects no tool. `*` is allowed to select none."""
    masks = await _masks(catalog, wanted, allowed)
    return next((i for i, mask in enumerate(masks) if not mask and wanted[i] != "*"), None)


async def _masks(
    catalog: Snapshot, patterns: Sequence[str], allowed: Sequence[str] | None
) -> list[int]:
    """For each pattern, a number whose bit N is set if it selects the catalog's tool N."""
    permitted = -1 if allowed is None else reduce(or_, await _masks(catalog, allowed, None), 0)
    mask_of, masks = _matcher(catalog), []
    # A thousand patterns can take a second in all, so other work gets a turn between a few of them.
    for count, pattern in enumerate(patterns, start=1):
        masks.append(mask_of(pattern) & permitted)
        if count % _PATTERNS_PER_TURN == 0:
            await asyncio.sleep(0)
    return masks


@lru_cache(maxsize=2)
def _matcher(catalog: Snapshot) -> Callable[[str], int]:
    bits = {name: 1 << index for index, name in enumerate(catalog.tools)}

    @lru_cache(maxsize=4096)
    def mask_of(pattern: str) -> int:
        if _WILDCARDS.isdisjoint(pattern):
            return bits.get(pattern, 0)
        return sum(bits[name] for name in filter(re.compile(translate(pattern)).match, bits))

    return mask_of


def list_names(tools: Mapping[str, ToolSpec]) -> str:
    names = list(tools)
    more = len(names) - _MAX_NAMES_LISTED
    return ", ".join(names[:_MAX_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")


def definition(spec: ToolSpec, format: Format) -> dict[str, Any]:
    chat = tool_definition(spec)
    if format == "responses":
        # That API is strict unless told not to be, and strict schemas have no optional parameters.
        return {"type": "function", "strict": False, **chat["function"]}
    return chat


def invalid(error_type: str, message: str) -> Outcome:
    return Outcome(status=CallStatus.INVALID, content=message, error_type=error_type)


def screen(call: RequestedCall, tools: Mapping[str, ToolSpec]) -> NewCall:
    """Refuse what no worker need look at. The worker validates the rest."""
    spec = tools.get(call.name)
    name = call.name[:_MAX_NAME_CHARS]
    refusal = digest = None
    if spec is None:
        known = f"The tools are: {list_names(tools)}." if tools else "Answer without tools."
        refusal = invalid("unknown_tool", f"There is no tool named {name!r}. {known}")
    elif call.problem:
        refusal = invalid("invalid_arguments", call.problem)
    elif spec.background:
        # The model is told "accepted" before any worker sees it: this is its one chance to mend it.
        try:
            screen_arguments(spec.parameters, call.arguments)
            digest = arguments_digest(spec, call.arguments)
        except InvalidArguments as error:
            refusal = invalid("invalid_arguments", str(error))
    return NewCall(
        tool_call_id=call.id,
        tool=name,
        arguments=call.arguments,
        spec=spec,
        refusal=refusal,
        digest=digest,
    )


def as_offered_now(call: NewCall, catalog: Snapshot, plan: Plan) -> NewCall:
    """A call keeps the version that the model saw, but must go where its tool is served today."""
    if call.spec is None or call.refusal:
        return call
    if (live := catalog.tools.get(call.spec.name)) is None:
        gone = f"The tool {call.tool} is no longer available. Do without it."
        return replace(call, refusal=invalid("unknown_tool", gone))
    # A tool's own result would not fit the run's schema.
    direct = call.spec.return_direct and plan.output_schema is None
    if (live.queue, direct) == (call.spec.queue, call.spec.return_direct):
        return call
    changes = {"queue": live.queue, "return_direct": direct}
    return replace(call, spec=call.spec.model_copy(update=changes))
