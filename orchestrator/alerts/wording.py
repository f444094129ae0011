"""An alert's text, made safe for chat and mail.

It may hold a customer's or a model's name, and we cannot know which markup its receiver reads.
"""

import re

from toolrelay.display import inert
from toolrelay.text import shorten

_MAX_CHARS = 700
_LOOK_ALIKES = str.maketrans(
    {
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "@": "\N{FULLWIDTH COMMERCIAL AT}",
        "#": "\N{FULLWIDTH NUMBER SIGN}",
        "&": "\N{FULLWIDTH AMPERSAND}",
        "*": "\N{ASTERISK OPERATOR}",
        "~": "\N{TILDE OPERATOR}",
        "\\": "\N{FULLWIDTH REVERSE SOLIDUS}",
        "`": "'",
        "[": "(",
        "]": ")",
    }
)
_MAKES_A_LINK = re.compile(
    r"""
    (?<=[^\W\d]):(?=[^\s(])                          # After a scheme.
    | :(?=/)
    | (?<=\S)[.\u3002\uff0e\uff61](?=[^\W\d_]{2})    # In a host's name.
    | (?<=[wW]{3})\.(?=\w)
    | (?<=\d)\.(?=\d+\.\d+\.\d)                      # In an IP address.
    """,
    re.VERBOSE,
)


def without_markup(text: str) -> str:
    """One line that mentions nobody, has no markup, and has nothing that would become a link."""
    line = shorten(inert(" ".join(text.split())), _MAX_CHARS)
    return _MAKES_A_LINK.sub(r"[\g<0>]", line.translate(_LOOK_ALIKES))


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
