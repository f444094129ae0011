"""What the terminal and the dashboard must show alike."""

import json
import re

FAILING_RATE = 0.05
"""The failure rate from which a tool is shown as failing."""

_UNSAFE = re.compile(
    # C0 and C1 controls but tab and newline; line separators; lone surrogates; annotation marks.
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufff9-\ufffb"
    # Unicode's Default_Ignorable_Code_Point: unseen, so it could hide part of what is approved.
    r"\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b\u200e\u200f\u202a-\u202e"
    r"\u2060-\u206f\u3164\ufe00-\ufe0d\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3"
    r"\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
    # Emoji and some scripts need the other four of those, but not after ASCII or piled up.
    r"|(?<=[\x00-\x7f\u200c\u200d])[\u200c\u200d\ufe0e\ufe0f](?!\u20e3)"
    r"|(?<=[\ufe0e\ufe0f])[\u200c\ufe0e\ufe0f]"
)


def inert(text: str) -> str:
    """The text with each unseen character spelled as JSON spells it, so that JSON still parses."""
    return _UNSAFE.sub(lambda found: json.dumps(found[0])[1:-1], text.replace("\r\n", "\n"))


def count(number: float, noun: str = "") -> str:
    """`1,204`, or with a noun `1,204 calls`."""
    return f"{number:,.0f} {noun}{'s' * (number != 1)}" if noun else f"{number:,.0f}"


def percentage(share: float) -> str:
    """Never rounded to 0% or 100%, which mean none and all."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share * 100:.1f}".removesuffix(".0") + "%"
