"""Reading the files in which people keep secrets. An error names a line, and never quotes it."""

from pathlib import Path

from ..errors import ToolrelayError


def read_text(path: Path, source: str) -> str:
    """`source` is what errors call the file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ToolrelayError(f"Cannot read {source}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
    else:
        # UTF-16 without a byte order mark decodes as UTF-8, into names that match nothing.
        if "\0" not in text:
            return text
        line = text.count("\n", 0, text.index("\0")) + 1
    raise ToolrelayError(f"{source}, line {line}: not UTF-8 text. Save the file as UTF-8.")
