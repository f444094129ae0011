"""What makes two failures the same error, and what the archive tells of failures.

Two failures are in one group if they have the same tool and error type, the same five innermost
functions and last line, and the same `message_pattern`. One place in the code makes up to 20
groups, and past 200 a tool's new errors go into `OTHER`.
"""

import re
from collections import Counter
from typing import NamedTuple

OTHER = "(other)"
"""The type of the one group for all of a tool's errors past the limit."""
_COMPARED_CHARS = 200
_VARYING = re.compile(
    r"""
    (?P<status>\b(?:HTTP|status|status[ ]code|answered):?[ ][1-5]\d\d\b)  # This stays.
    | (?<!\w)'[^'\n]*' | (?<!\w)"[^"\n]*"
    | (?<!\S)\S*[\d/\\@]\S*  # Ids, numbers, times, URLs, paths and addresses.
    """,
    re.VERBOSE,
)


class NewError(NamedTuple):
    tool: str
    type: str
    group_id: str
    build: str | None
    """Set if only one build has had it."""


class CustomerCalls(NamedTuple):
    tenant: str
    customer: str | None
    by_status: Counter[str]


def message_pattern(message: str) -> str:
    """The start of a message, without the parts that differ from one call to the next."""
    masked = _VARYING.sub(lambda found: found["status"] or "*", message)
    return re.sub(r"\*(?:\W*\*)+", "*", masked)[:_COMPARED_CHARS]  # A list of any length.
