"""Help for testing tools, and the programs that use them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..local.fleet import OrchestratorProcess
    from ..local.process import Process
    from ..local.redis_server import RedisServer
    from .calling import Conversation, call_tool
    from .scripted import ScriptedModel
    from .scripted_replies import RawReply, ScriptedRequest, ToolCall
    from .stack import LocalStack

__all__ = [
    "Conversation",
    "LocalStack",
    "OrchestratorProcess",
    "Process",
    "RawReply",
    "RedisServer",
    "ScriptedModel",
    "ScriptedRequest",
    "ToolCall",
    "call_tool",
]

_HOMES = {
    "Conversation": ".calling",
    "LocalStack": ".stack",
    "OrchestratorProcess": "..local.fleet",
    "Process": "..local.process",
    "RawReply": ".scripted_replies",
    "RedisServer": "..local.redis_server",
    "ScriptedModel": ".scripted",
    "ScriptedRequest": ".scripted_replies",
    "ToolCall": ".scripted_replies",
    "call_tool": ".calling",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Imported on first use, so that a unit test of a tool loads no server and no Redis client.
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
