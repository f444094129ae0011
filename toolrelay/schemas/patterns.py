"""Matching a schema's regular expressions in bounded time.

Python's `re` cannot be interrupted, and a Rust engine reads Python's patterns differently. The
`regex` package takes the syntax of `re`, and a timeout.
"""

import re
from functools import lru_cache
from time import thread_time
from typing import Any

from .budget import TooSlow, check_time
from .rewriting import Schema, map_children

MATCH_SECONDS = 0.05
MATCH_SECONDS_PER_CHAR = 1e-6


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
        return regex.compile(pattern)
    return regex.compile(
        pattern.pattern, sum(getattr(regex, str(flag.name)) for flag in re.RegexFlag(pattern.flags))
    )


@lru_cache(maxsize=1024)
def is_foreign(pattern: str) -> bool:
    r"""Whether only pydantic can enforce it: `re` refuses `\p{L}`, and misreads `[[:alpha:]]`."""
    try:
        return bool(re.search(r"\[:\^?[a-z]+:\]", pattern)) or not re.compile(pattern)
    except re.error:
        return True


def without_foreign_patterns(schema: Schema) -> Schema:
    schema = map_children(schema, without_foreign_patterns)
    if "pattern" in schema and is_foreign(schema["pattern"]):
        del schema["pattern"]
    if any(map(is_foreign, schema.get("patternProperties", ()))):
        del schema["patternProperties"]
        schema["additionalProperties"] = True
    return schema
