"""The plain commands that read all of a run's keys. ledger/lua/core/keys.lua has the same names."""


def commands_to_read(run_id: str, *, with_events: bool) -> list[tuple[str, ...]]:
    """Its events, if they are wanted, then its transcript, and last its own hash."""
    events = [("LRANGE", f"tr:events:{run_id}", "0", "-1")] if with_events else []
    return [*events, ("HGETALL", f"tr:transcript:{run_id}"), ("HGETALL", f"tr:run:{run_id}")]
