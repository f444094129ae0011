"""Finding the name that someone meant to write."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_CHARS = 256


def nearest(written: str, known: Iterable[str], *, similarity: float = 0.6) -> str | None:
    """The known name that is most like this one, in any case. `similarity` is from 0 to 1."""
    names = {name.lower(): name for name in known}
    found = get_close_matches(written[:_MAX_CHARS].lower(), names, n=1, cutoff=similarity)
    return names[found[0]] if found else None
