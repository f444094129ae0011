"""What a docstring says of a tool and of its parameters."""

import re
from collections.abc import Mapping
from functools import partial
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
_TITLE = re.compile(rf"{_PARAMETERS}(?::|\n---+)", re.IGNORECASE)
_HEAD = re.compile(r" *(\**\w+)(?:$|[^:]*:)")
_SAYS_NOTHING = re.compile(r"\w+ : \S+| *(?:None\.?|\w+(?: \(.*\))?:)?")
_NOTES = ("Note", "NOTE", "Notes", "Important", "IMPORTANT", "Warning", "WARNING", "Example")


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
        text = section.sub(partial(_unread, parameters), text)
    return Described(re.sub(r"\n{3,}", "\n\n", text).strip(), parameters)


def _unread(parameters: Mapping[str, str], section: re.Match[str]) -> str:
    """The lines among the parameters that describe none of them in this style, under the title."""
    if not (title := _TITLE.match(section[0])):
        return ""
    read = {line.strip() for said in parameters.values() for line in said.splitlines()}
    lines = [
        line
        for line in section[0][title.end() :].splitlines()
        if line.strip() not in read
        and not _SAYS_NOTHING.fullmatch(line)
        and not ((head := _HEAD.match(line)) and head[1] in parameters)
    ]
    return "\n".join([title[0], *lines]) + "\n" if lines else ""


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
        if item.name.lstrip("*").isidentifier()
        and item.name not in _NOTES
        and item.description.strip()
    }
