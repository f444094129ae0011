"""Turns what Redis says when it will not serve into a sentence with the remedy."""

from redis import exceptions

from .errors import Unavailable, Unfit
from .transfer import TIMEOUT_SECONDS

ACL = "~tr:* &tr:* +@all -@dangerous +info +config|get +bgrewriteaof +bgsave"
"""Grants under which everything works."""

# Redis is up, but cannot write just now or is busy with another client's script.
# The last two are what WAIT says when its Redis is made a replica.
_PASSING = ("MISCONF", "BUSY", "NOREPLICAS", "UNBLOCKED", "WAIT cannot be used with replica")


def is_refusal(error: exceptions.ResponseError) -> bool:
    """Whether an error in reply to a script is about Redis, and not about the script."""
    return _is_passing(error) or _lasting_cause(error) is not None


def _is_passing(error: Exception) -> bool:
    return isinstance(error, exceptions.MasterDownError) or str(error).startswith(_PASSING)


def _lasting_cause(error: Exception) -> str | None:
    text = str(error)
    if isinstance(error, exceptions.AuthenticationError):
        return "refused the password: correct it in TOOLRELAY_REDIS_URL."
    if isinstance(error, exceptions.NoPermissionError) or any(
        words in text for words in ("ACL failure", "The user executing the script can't")
    ):
        return f"does not let this user do its work ({text.rstrip('.')}): grant it `{ACL}`."
    if isinstance(error, exceptions.ClusterError | exceptions.AskError) or any(
        words in text for words in ("no-cluster", "cluster mode")
    ):
        return "is in cluster mode, which toolrelay cannot use: give it a single primary."
    if text.startswith("unknown command"):
        return (
            "lacks the commands FUNCTION and FCALL: use Redis 7.0 or later, and do not disable or "
            "rename them."
        )
    return None


def explain(error: Exception, address: str, *, has_sentinel: bool) -> Unavailable:
    """`Unfit` where waiting will not help."""
    redis = f"Redis at {address}"
    if cause := _lasting_cause(error):
        return Unfit(f"{redis} {cause}")
    if isinstance(error, exceptions.OutOfMemoryError):
        return Unavailable(f"{redis} is too full to load the scripts: raise its maxmemory.")
    if isinstance(error, exceptions.BusyLoadingError):
        return Unavailable(f"{redis} is still loading its data.")
    if _is_passing(error):
        return Unavailable(f"Redis is not taking commands: {error}")
    cause = str(error).rstrip(".") or f"no answer in {TIMEOUT_SECONDS:g} s"
    if has_sentinel and isinstance(
        error,
        exceptions.ReadOnlyError | exceptions.ConnectionError | exceptions.TimeoutError | OSError,
    ):
        return Unavailable(f"The primary is away ({cause}). The sentinels now name {address}.")
    if isinstance(error, exceptions.ReadOnlyError):
        return Unavailable(f"{redis} is a replica: point TOOLRELAY_REDIS_URL at the primary.")
    if isinstance(error, exceptions.ResponseError):
        return Unfit(f"{redis} refused a command ({error}): use a 7.0 or later primary.")
    return Unavailable(
        f"Cannot reach {redis} ({cause}): start it, point TOOLRELAY_REDIS_URL at it, or let "
        "`toolrelay dev` start one."
    )
