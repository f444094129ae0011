"""JSON as toolrelay stores and compares it."""

import hashlib
import json

dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_sorted = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(*values: object) -> str:
    """A short name for these JSON values, whatever the order of their keys."""
    return hashlib.sha256(_sorted(values).encode()).hexdigest()[:32]
