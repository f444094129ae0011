"""What differs between the three APIs. Each folder builds a body, and reads a reply or a stream."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from toolrelay.config.models import ModelConfig
from toolrelay.config.settings import ModelApi

from .anthropic import body as anthropic_body
from .anthropic import reply as anthropic_reply
from .anthropic.stream import MessageJoiner
from .chat import body as chat_body
from .chat import reply as chat_reply
from .chat.stream import CompletionJoiner
from .records import Adjustments, Prompt, Reply, Request
from .responses import body as responses_body
from .responses import reply as responses_reply
from .responses.stream import ResponseJoiner
from .streams import Joiner


class _ReadReply(Protocol):
    def __call__(self, body: object, prompt: Prompt, request: Request) -> Reply: ...


@dataclass(frozen=True, slots=True)
class Api:
    path: str
    build_body: Callable[[Prompt, ModelConfig, Adjustments], tuple[dict[str, Any], str]]
    """Gives the body, and its `Request.prefix`."""
    read_reply: _ReadReply
    joiner: Callable[[], Joiner]


APIS: dict[ModelApi, Api] = {
    "chat": Api("/chat/completions", chat_body.build_body, chat_reply.read_reply, CompletionJoiner),
    "responses": Api(
        "/responses", responses_body.build_body, responses_reply.read_reply, ResponseJoiner
    ),
    "anthropic": Api(
        "/messages", anthropic_body.build_body, anthropic_reply.read_reply, MessageJoiner
    ),
}
