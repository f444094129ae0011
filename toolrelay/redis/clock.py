"""Redis's clock, which alone decides what expires. Any one process's may be days out."""

from .scripts import Scripts


async def read_time(scripts: Scripts) -> int:
    """In milliseconds."""
    return int(await scripts.run("read_time"))
