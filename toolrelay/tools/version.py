"""A tool's version: a digest that must not change when toolrelay is upgraded.

A run keeps the version of its first turn. Calls from `call_tools` or `/mcp` go to an older version
only if its parameters are the same.
"""

from ..jsontext import digest
from ..records import ToolSpec
from .options import Behaviour, Dedupe
from .parameters.canonical import canonical

# The first release put these in every digest. Never add to them: any other field counts only when
# it differs from its default, so that adding a field leaves the versions of existing tools alone.
_ALWAYS_COUNTED = {
    *("name", "description", "parameters", "queue", "timeout", "queue_timeout", "idempotent"),
    *("max_attempts", "dedupe", "approval", "approval_timeout", "return_direct", "background"),
    *("max_concurrency", "rate_limit", "breaker"),
}


def version_of(spec: ToolSpec, behaviour: Behaviour) -> str:
    published = {
        **spec.model_dump(exclude={"version"}, exclude_defaults=True),
        **spec.model_dump(include=_ALWAYS_COUNTED),
    }
    dedupe: object = behaviour.dedupe
    if isinstance(dedupe, Dedupe):
        named = {name: getattr(dedupe, name) for name in ("arguments", "context", "seconds")}
        dedupe = {**named, "per_customer": True} if dedupe.per_customer else named
    return digest(canonical([published, dedupe, behaviour.max_result_chars]))
