"""Matching a schema's regular expressions in bounded time.

Python's `re` cannot be interrupted, and a Rust engine reads Python's patterns differently. The
`regex` package takes the syntax of `re`, most of JavaScript's, and a timeout.
"""

import re
from functools import lru_cache
from time import thread_time
from typing import Any

from .budget import TooSlow, check_time
from .rewriting import Schema, map_children

MATCH_SECONDS = 0.05
MATCH_SECONDS_PER_CHAR = 1e-6

_JAVASCRIPT = re.compile(
    r"\\u\{(?P<code>[\dA-Fa-f]{1,6})\}|\\k<(?P<group>\w+)>|\\c(?P<control>[A-Za-z])|\[\^\]|\\.",
    re.DOTALL,
)


def matches(pattern: str | re.Pattern[str], text: str) -> bool:
    """Whether `re.search` would find it. Raises `TooSlow`."""
    compiled = _compile(pattern)
    seconds = MATCH_SECONDS + MATCH_SECONDS_PER_CHAR * len(text)
    started = thread_time()
    while True:
        try:
            timeout = min(seconds, check_time())
            # It keeps the GIL, because winning that back from busy threads is slower than a match.
            return compiled.search(text, timeout=timeout, concurrent=False) is not None
        except TimeoutError:
            # That timeout counts all the threads of the process, so try again if others used it.
            if thread_time() - started >= seconds:
                raise TooSlow(
                    f"a text takes too long to match against {compiled.pattern!r}; "
                    "send one that fits this pattern, or a shorter one"
                ) from None


@lru_cache(maxsize=1024)
def _compile(pattern: str | re.Pattern[str]) -> Any:
    import regex  # Slow to import, and most tools have no pattern.

    if isinstance(pattern, str):
        return regex.compile(
            _JAVASCRIPT.sub(_in_python, pattern) if is_foreign(pattern) else pattern
        )
    return regex.compile(
        pattern.pattern, sum(getattr(regex, str(flag.name)) for flag in re.RegexFlag(pattern.flags))
    )


def _in_python(found: re.Match[str]) -> str:
    """What only JavaScript has, and the `regex` package lacks."""
    if found["code"]:
        return rf"\U{found['code']:0>8}"
    if found["group"]:
        return f"(?P={found['group']})"
    if found["control"]:
        return rf"\x{ord(found['control']) % 32:02x}"
    return r"[\s\S]" if found[0] == "[^]" else found[0]


def is_readable(pattern: str) -> bool:
    """Whether `matches` can use it."""
    try:
        return not is_foreign(pattern) or bool(_compile(pattern))
    except Exception:  # The `regex` package raises several kinds.
        return False


@lru_cache(maxsize=1024)
def is_foreign(pattern: str) -> bool:
    r"""Whether it is of another dialect: `re` refuses `\p{L}`, and misreads `[[:alpha:]]`."""
    try:
        return bool(re.search(r"\[:\^?[a-z]+:\]", pattern)) or not re.compile(pattern)
    except (re.error, OverflowError):
        return True


def without_foreign_patterns(schema: Schema) -> Schema:
    schema = map_children(schema, without_foreign_patterns)
    if "pattern" in schema and is_foreign(schema["pattern"]):
        del schema["pattern"]
    if any(map(is_foreign, schema.get("patternProperties", ()))):
        del schema["patternProperties"]
        schema["additionalProperties"] = True
    return schema
