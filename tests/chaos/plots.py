"""What the people in errands.py want done, and how its tool will fail."""

from .tools import ERRAND_TIMEOUT

WAYS = ("chat", "messages", "call_tools", "mcp")
WAYS_WITH_USER = WAYS[:2]
"""These send a history, from which toolrelay must find the conversation."""

CONTEXT = {"conversation": "errands"}
"""All errands share it, so it does not help toolrelay to tell them apart."""

# A tool, and how it ends the first times that it runs. After those, it succeeds.
_PLOTS = [
    ("pay", "raise"),
    ("pay_once", ""),
    ("pay_with_key", "raise raise raise"),
    ("pay", "hang"),
    ("pay", "decline"),
    ("pay_once", "raise"),
    ("pay", "unreadable raise"),
    ("pay_with_key", "raise raise raise raise raise raise raise"),
    ("pay_once", "hang"),
    ("pay_once", "decline"),
    ("pay", ""),
]
ERRANDS_FOR_EVERY_PLOT = len(WAYS) * len(_PLOTS)


def way_of(number):
    return WAYS[number % len(WAYS)]


def call_for(number, step):
    """The tool and arguments of an errand's request. In step 2, `pay_once` gets other ones."""
    name, endings = _PLOTS[number // len(WAYS) % len(_PLOTS)]
    seconds = ERRAND_TIMEOUT / (20 if (name, step) == ("pay_once", 2) else 30)
    return name, {"label": f"errand{number}", "seconds": seconds, "endings": endings}
