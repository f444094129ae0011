from tests.quick.ledger.conftest import (
    calls_make_only_allowed_moves,
    desk,
    either_database,
    keeper,
    replies_have_their_types,
    shared_redis,
    storage,
    url,
)

__all__ = [
    "calls_make_only_allowed_moves",
    "desk",
    "either_database",
    "keeper",
    "replies_have_their_types",
    "shared_redis",
    "storage",
    "url",
]
