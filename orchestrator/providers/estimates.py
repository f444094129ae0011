"""Guesses at how many tokens a text has. They serve limits and checks, and are never billed."""

import re
from contextlib import suppress
from itertools import islice

from toolrelay.jsontext import to_bytes
from toolrelay.records import Message, tool_definition

from .failures import ErrorType, ModelError
from .history import parts_of, text_of
from .records import Prompt, Reply

_BYTES_PER_TOKEN = 4
_TOKENS_PER_ATTACHMENT = 1000
_ATTACHMENTS = ("image_url", "input_audio", "file")

_OLLAMA_PORT, _OLLAMA_FINGERPRINT = 11434, "fp_ollama"
_SMALLEST_CUT = 1000
_CONTEXT_SIZES = frozenset(2**power for power in range(11, 18))
_AT_LEAST_A_TOKEN = re.compile(r"[\u3040-\ud7af]{1,3}|[^\W\d_]{1,16}|\d{1,3}")
_NAMED_LIMIT = re.compile(
    r"(?:(?:context|prompt|input|model) (?:length|window|size|limit)(?: is| of)?(?: only)? \(?"
    r"|tokens allowed \(|token limit: |limit of |tokens > )(\d[\d,]{3,10})",
    re.I,
)


def limit_named_in(refusal: str) -> int | None:
    """The size of the model's context, if the refusal of a request as too long names it."""
    named = [int(number.replace(",", "")) for number in _NAMED_LIMIT.findall(refusal)]
    return min((number for number in named if number >= _SMALLEST_CUT), default=None)


def tokens_in(message: Message) -> int:
    if not isinstance(message.get("content"), list):
        with suppress(ValueError):
            return len(to_bytes(message)) // _BYTES_PER_TOKEN + 1
    return _size(message) // _BYTES_PER_TOKEN + 1


def has_attachments(prompt: Prompt) -> bool:
    """A guess at such a prompt's tokens can be wrong many times over."""
    parts = (part for message in prompt.messages for part in parts_of(message.get("content")))
    return any(part.get("type") in _ATTACHMENTS for part in parts)


def raise_if_prompt_was_cut(prompt: Prompt, reply: Reply, port: int) -> None:
    """Ollama drops what does not fit its context, and shows that only in its count of tokens.

    Another server's low count may only leave out what it had cached. So it is believed only if it
    is exactly a usual size of context, as when Ollama is behind a gateway.
    """
    read = reply.usage.prompt_tokens
    is_ollama = reply.fingerprint == _OLLAMA_FINGERPRINT or port == _OLLAMA_PORT
    if not (read >= _SMALLEST_CUT if is_ollama else read in _CONTEXT_SIZES):
        return
    # A chat template may leave out parts of the model's own replies.
    texts = [text_of(m.get("content")) for m in prompt.messages if m.get("role") != "assistant"]
    words = _AT_LEAST_A_TOKEN.finditer(" ".join([*texts, *(t.description for t in prompt.tools)]))
    margin = 1.1 if is_ollama else 1.5
    if next(islice(words, int((read + reply.usage.cached_tokens) * margin), None), None):
        raise ModelError(
            ErrorType.CONTEXT_LENGTH,
            f"The model's server read only {read:,} tokens of a longer prompt, and dropped the "
            "rest: raise its context length (OLLAMA_CONTEXT_LENGTH for Ollama), shorten the input "
            "or offer fewer tools.",
        )


def unreported_tokens(prompt: Prompt, reply: Reply) -> int:
    """Some servers send no usage, and some only the prompt's or only the reply's."""
    usage = reply.usage
    if usage.total_tokens > usage.prompt_tokens + usage.completion_tokens:
        return 0
    missing: list[object] = []
    if not usage.prompt_tokens:
        missing += [prompt.messages, [tool_definition(tool) for tool in prompt.tools]]
    if not usage.completion_tokens:
        missing.append(reply.message)
    return -(-_size(missing) // _BYTES_PER_TOKEN)


def _size(value: object) -> int:
    """About its bytes as JSON. An image's bytes say nothing about its tokens."""
    size, left = 0, [value]
    while left:
        match left.pop():
            case dict(part) if part.get("type") in _ATTACHMENTS and part["type"] in part:
                size += _TOKENS_PER_ATTACHMENT * _BYTES_PER_TOKEN
            case dict(fields):
                left += [*fields, *fields.values()]
            case list(items):
                left += items
            case other:
                size += len(str(other).encode(errors="replace")) + 3
    return size if value else 0
