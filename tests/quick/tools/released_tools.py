"""Tools and calls whose digests `released_digests.json` holds, as release 7ee86dd computed them.

This module uses only what that release offers. To add a case, run `digests` under that release.
"""

import enum
import ipaddress
import math
import re
import uuid
from collections import deque
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AnyUrl, AwareDatetime, BaseModel, ConfigDict, Field, RootModel, SecretStr
from typing_extensions import TypedDict

from toolrelay import Approval, Breaker, Dedupe, ToolContext, http_tool, tool
from toolrelay.demo import tools as demo


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


@dataclass
class Line:
    sku: str
    count: int = 1
    tags: set[str] = field(default_factory=set)
    id: uuid.UUID = field(default_factory=uuid.uuid4)


class Card(BaseModel):
    """A payment card."""

    pin: SecretStr = SecretStr("")
    holder: str | None = "nobody"
    limit: Decimal = Field(default=Decimal("10.50"), alias="max")


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    a: int = 0


class Node(BaseModel):
    name: str
    children: list["Node"] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    weight: float = 1.5


class Filter(TypedDict, total=False):
    word: str
    since: date


class Point(NamedTuple):
    x: int
    y: int = 0


def scalars(text: str = "", n: int = 20, x: float = 0.5, on: bool = False, free: Any = None):
    """Take scalars.

    Args:
        text: Some text.
    """


def money(amount: Decimal = Decimal("1.50"), parts: list[Decimal] = (), share: Fraction = 1):
    """Take exact numbers."""


def times(
    at: datetime | None = None,
    aware: AwareDatetime | None = None,
    day: date = date(2030, 1, 2),
    clock: time = time(7),
    wait: timedelta = timedelta(minutes=5),
):
    """Take times."""


def choices(size: Size = Size.SMALL, level: Level = Level.LOW, unit: Literal["c", "f", 3] = "c"):
    """Take choices."""


def containers(
    corner: tuple[int, int] = (0, 0),
    names: frozenset[str] = frozenset("cab"),
    by_id: dict[int, float] | None = None,
    queue: deque[int] | None = None,
    point: Point | None = None,
    ids: RootModel[list[int]] | None = None,
):
    """Take containers."""


def records(
    lines: list[Line] = (),
    card: Card | None = None,
    loose: Loose | None = None,
    tree: Node | None = None,
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] | None = None,
    where: Filter | None = None,
):
    """Take records."""


def texts(
    id: uuid.UUID | None = None,
    url: AnyUrl | None = None,
    path: Path | None = None,
    host: ipaddress.IPv4Address | None = None,
    data: bytes = b"",
    title: Annotated[str, Field(pattern=r"^(\w+\s?)*$", max_length=80)] = "",
    code: Annotated[str, Field(pattern=re.compile(r"^(?!x)\w*\Z"))] = "",
):
    """Take special texts."""


def defaults(
    ctx: ToolContext,
    limit: float = math.inf,
    note: str | None = "none",
    from_: str = Field("CDG", alias="from"),
    nonce: str = Field(default_factory=lambda: uuid.uuid4().hex),
    count: Annotated[int, "How many.", Field(gt=0, multiple_of=2)] = 2,
):
    """Take defaults."""


def pay(order: int, cents: int = 100):
    """Pay."""


def post(board: str, text: str, token: str = "", urgent: bool = False):
    """Post a note."""


def anything(**arguments):
    """Take anything."""


class Notes:
    @tool(dedupe=True)
    def search(self, word: str):
        """Search."""


OPTIONS = {
    "plain": {},
    "queue": {"queue": "slow"},
    "timeout": {"timeout": 2.5},
    "whole_timeout": {"timeout": 60.0},
    "queue_timeout": {"queue_timeout": 30},
    "idempotent": {"idempotent": True},
    "max_attempts": {"max_attempts": 7},
    "dedupe": {"dedupe": True},
    "dedupe_names": {"dedupe": ["order", "cents"]},
    "dedupe_across": {"dedupe": Dedupe(arguments=["order"], context=["customer"], seconds=60)},
    "approval": {"approval": True},
    "approval_hooks": {"approval": Approval(when=lambda arguments, ctx: True, timeout=5)},
    "return_direct": {"return_direct": True},
    "background": {"background": True},
    "max_concurrency": {"max_concurrency": 2},
    "rate_limit": {"rate_limit": "600/m"},
    "breaker": {"breaker": Breaker()},
    "own_breaker": {"breaker": Breaker(failure_rate=1, min_calls=3, cooldown=0.5)},
    "render": {"render": str},
    "max_result_chars": {"max_result_chars": 100},
    "nones": {"queue_timeout": None, "max_concurrency": None, "rate_limit": None, "breaker": None},
}
SCHEMAS = {
    "bare": {"type": "object"},
    "open": {"additionalProperties": True},
    "typed": {
        "properties": {
            "n": {"type": "integer", "default": 20},
            "x": {"type": "number", "multipleOf": 0.5},
            "day": {"type": "string", "format": "date"},
            "code": {"type": "string", "pattern": r"\A(?P<first>[a-z])\w*\Z"},
            "rows": {"type": "array", "uniqueItems": True},
            "note": {"type": ["string", "null"], "default": "none"},
        }
    },
    "either": {"anyOf": [{"properties": {"a": {"type": "integer"}}}, {"properties": {"b": {}}}]},
    "referring": {
        "properties": {"n": {"$ref": "#/$defs/N"}, "tree": {"$ref": "#/$defs/Tree"}},
        "$defs": {
            "N": {"type": "integer", "maximum": 10},
            "Tree": {"type": "array", "items": {"$ref": "#/$defs/Tree"}},
        },
    },
    "draft_7": {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"pair": {"type": "array", "items": [{"type": "integer"}, {}]}},
        "patternProperties": {"^x-": {"type": "number"}},
    },
}
FUNCTIONS = (scalars, money, times, choices, containers, records, texts, defaults)
BOUND = partial(post, board="staff", token="s3cret")

TOOLS = {
    made.name: made
    for made in [
        *(getattr(demo, name) for name in demo.__all__),
        *map(tool, FUNCTIONS),
        *(tool(pay, name=f"pay_{name}", **options) for name, options in OPTIONS.items()),
        *(tool(anything, name=name, parameters=schema) for name, schema in SCHEMAS.items()),
        tool(partial(post, "staff"), name="post_positional"),
        tool(BOUND, name="post_bound", dedupe=True),
        tool(BOUND, name="post_bound_names", dedupe=["board", "text"]),
        Notes().search,
        http_tool(
            name="resize",
            description="Resize.",
            url="http://127.0.0.1/resize",
            parameters=SCHEMAS["typed"],
            timeout=30,
        ),
    ]
}

CALLS = {
    "scalars": [
        "",
        '{"text": "é\\n\\ud83d\\ude00", "n": "15", "x": 2, "on": true}',
        '{"n": 15.0, "x": "1e-7", "on": "false"}',
        '{"n": 1e3, "x": 1e300, "on": 1}',
        '{"n": 123456789012345678901234567890, "x": 0.1234567890123456789}',
        '{"x": -0.0, "free": {"b": [1.0, 2.5, null, 1e22, 1.234567890123456789], "a": "1"}}',
        '{"x": 9007199254740993, "free": null}',
    ],
    "money": [
        "{}",
        '{"amount": 19.99, "parts": [1, 1.10, "2.500", 1e2, 1e-7, 0.0, 100.0, 1e22]}',
        '{"amount": "1.234567890123456789", "share": "1/3"}',
        '{"amount": "1e150", "parts": "[0.1, 7]"}',
        '{"amount": 12345678901234567890123}',
    ],
    "times": [
        "{}",
        '{"at": "2030-01-01T12:00:00", "aware": "2030-01-01T13:00:00+01:00"}',
        '{"at": "2030-01-01", "day": "2030-03-04T00:00:00", "clock": "07:30:01.5"}',
        '{"at": "2030-01-01 12:00Z", "wait": "PT1H30M"}',
        '{"at": 1893499200, "aware": "1893499200000"}',
        '{"day": 1893456000, "wait": "01:30:00"}',
    ],
    "choices": ["{}", '{"size": "large", "level": "2", "unit": 3}', '{"level": 2.0}'],
    "containers": [
        "{}",
        '{"corner": "[1, 2]", "names": ["b", "a", "b"], "by_id": {"10": 1, "9": 0.5}}',
        '{"queue": [2, 1], "point": [1], "ids": [3, "4"]}',
    ],
    "records": [
        '{"lines": [{"sku": "a", "tags": ["y", "x"]}], "card": {}}',
        '{"card": {"pin": "1234", "holder": null, "max": 2.50}, "loose": {"b": [1.0]}}',
        '{"tree": {"name": "a", "children": [{"name": "b"}]}, "pet": {"kind": "dog"}}',
        '{"where": {"since": "2030-01-01"}, "pet": null}',
    ],
    "texts": [
        '{"id": "0000000000000000000000000000000A", "url": "HTTP://Example.com", "path": "a//b"}',
        '{"host": "10.0.0.1", "data": "é", "title": "Two words", "code": "abc"}',
    ],
    "defaults": ["{}", '{"limit": 3, "note": null, "from": "LHR", "nonce": "n", "count": 4}'],
    "pay_dedupe": ['{"order": 1}', '{"cents": 100, "order": "1"}'],
    "pay_dedupe_names": ['{"order": 1, "cents": 5}'],
    "pay_dedupe_across": ['{"order": 1, "cents": 5}'],
    "post_positional": ['{"text": "hi"}'],
    "post_bound": ['{"text": "hi"}', '{"text": "hi", "urgent": true}'],
    "post_bound_names": ['{"text": "hi"}'],
    "search": ['{"word": "lamp"}'],
    "open": ['{"z": 1.0, "a": {"y": [1e22, 0.1234567890123456789], "b": null}}'],
    "typed": [
        "{}",
        '{"n": "7", "x": 2.0, "day": "soon", "code": "aé", "rows": [1, true], "note": null}',
    ],
    "either": ['{"a": "1"}', '{"b": "1"}'],
    "referring": ['{"n": 3.0, "tree": [[], [[]]]}'],
    "draft_7": ['{"pair": ["1", "1"], "x-rate": "0.5"}'],
    "resize": ['{"n": 640}'],
    "cancel_order": ['{"order_id": "ORD-1002"}'],
    "set_alarm": ['{"time": "2999-01-01T07:00:00+05:30"}'],
}


def digests(steps, name):
    """A tool's version, and the fingerprint, dedupe key and stored arguments of each call."""
    made, context = TOOLS[name], {"customer": "C-1", "flags": [1.5, None]}
    asker = steps.Asker("acme", None, "talk", context)
    policy = made.spec.model_copy(update={"dedupe": True})
    found = {"version": made.spec.version}
    for text in CALLS.get(name, ()):
        arguments = steps.validate(made, text, context=context)
        assert isinstance(arguments, steps.Arguments), (text, arguments)
        keys = steps.keys_of(made, arguments, asker, policy)
        found[text] = {
            "fingerprint": keys.fingerprint,
            "dedupe_key": keys.dedupe.key,
            "stored": arguments.text,
        }
    return found
