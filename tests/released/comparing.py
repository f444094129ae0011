"""Comparing what a release answered with what today's code answers."""


def differences(old, new, path=""):
    """Where `new` does not say all that `old` did. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            if name in new:
                yield from differences(value, new[name], f"{path} {name}")
            else:
                yield f"{path} {name} is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path} {index}")
    elif old != new:
        yield f"{path} was {old!r:.200}, and is {new!r:.200}"
