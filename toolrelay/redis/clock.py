"""Redis's clock, which alone decides what expires. Any one process's may be days out."""

from .replies import Script
from .scripts import Scripts

_READ_TIME = Script("read_time", int)


async def read_time(scripts: Scripts) -> int:
    """In milliseconds."""
    return await scripts.run(_READ_TIME)
