"""A file from which a container's health check can tell, cheaply, that this worker is listed."""

import os
import time
from pathlib import Path

import structlog

log = structlog.get_logger()


def mark_listed(path: Path | None, seconds: float) -> None:
    """Date the file at the end of the listing, so that a check needs no idea of the lease."""
    if path is None:
        return
    until = time.time() + seconds
    try:
        if not path.exists():  # Touching it would date it now, which fails a check.
            path.touch()
        os.utime(path, (until, until))
    except OSError as error:
        log.error(
            "worker.health_file_failed", cause=error.strerror, setting="TOOLRELAY_HEALTH_FILE"
        )
