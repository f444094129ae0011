"""What a docstring says of a tool and of its parameters."""

import re
from typing import Literal, NamedTuple

_Style = Literal["google", "numpy", "sphinx"]

_PARAMETERS = "(?:(?:Keyword|Other) )?(?:Args|Arguments|Parameters|Params)"
_OUTCOMES = "Returns?|Yields?|Raises"
_FIELDS = "param|parameter|arg|argument|key|keyword|type|returns?|rtype|yields?|raises?|except"
_INDENTED = r"(?:\n+ +\S.*)"

# Cut out here, as griffe cannot give back the text of the sections that it reads.
_SECTIONS: dict[_Style, str] = {
    "numpy": rf"^(?:{_PARAMETERS}|{_OUTCOMES})\n---+$(?:\n(?!.+\n---).*)*",
    "google": rf"^(?:{_PARAMETERS}|{_OUTCOMES}):{_INDENTED}+"
    rf"|(?<=\n)(?-i:{_OUTCOMES}): .*{_INDENTED}*",
    "sphinx": rf"^:(?:{_FIELDS})\b[^:\n]*:.*{_INDENTED}*",
}


class Described(NamedTuple):
    summary: str
    parameters: dict[str, str]


def read_docstring(text: str) -> Described:
    """Read Google, NumPy or Sphinx style. The summary is all but parameters, returns and raises."""
    text = "\n".join(line.rstrip() for line in text.splitlines())
    parameters: dict[str, str] = {}
    for style, pattern in _SECTIONS.items():
        section = re.compile(pattern, re.MULTILINE | re.IGNORECASE)
        for found in section.findall(text):
            parameters.update(_read_parameters(found, style))
        text = section.sub("", text)
    return Described(re.sub(r"\n{3,}", "\n\n", text).strip(), parameters)


def _read_parameters(section: str, style: _Style) -> dict[str, str]:
    import griffe  # Slow to import, and most processes that import toolrelay never need it.

    # griffe dedents all but a first line, and takes no blank line under a title.
    docstring = griffe.Docstring("\n" + re.sub(r"\n+", "\n", section, count=1))
    kinds = griffe.DocstringSectionParameters, griffe.DocstringSectionOtherParameters
    return {
        item.name: item.description.strip()
        for parsed in docstring.parse(style, warnings=False)
        if isinstance(parsed, kinds)
        for item in parsed.value
    }
