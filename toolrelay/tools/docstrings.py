"""What a docstring says of a tool and of its parameters."""

import re
from typing import NamedTuple

_GOOGLE_ARGS = re.compile(r"(?<!\n)\n(?=(?:Args|Arguments|Parameters|Params):\n)")


class Described(NamedTuple):
    summary: str
    parameters: dict[str, str]


def read_docstring(text: str) -> Described:
    """Read Google, NumPy or Sphinx style. Prose and notes are for the model; the rest is not."""
    if not re.search(r":\n|\n:|\n---", text):
        return Described(text.strip(), {})

    import griffe  # Slow to import, and most processes that import toolrelay never need it.

    # griffe sees `Args:` only after a blank line, and `:param x:` only before a line's end.
    docstring = griffe.Docstring("\n" + _GOOGLE_ARGS.sub("\n\n", text))
    docstring.value = f"\n{docstring.value}\n"
    style, _ = griffe.infer_docstring_style(docstring, default="google")
    docstring.value = docstring.value.strip()

    prose: list[str] = []
    parameters: dict[str, str] = {}
    for section in docstring.parse(style, warnings=False):
        if isinstance(section, griffe.DocstringSectionText):
            prose.append(section.value)
        elif isinstance(section, griffe.DocstringSectionAdmonition):
            prose.append(f"{section.title}: {section.value.description}")
        elif isinstance(
            section, griffe.DocstringSectionParameters | griffe.DocstringSectionOtherParameters
        ):
            parameters.update({item.name: item.description.strip() for item in section.value})
    return Described("\n\n".join(prose).strip(), parameters)
