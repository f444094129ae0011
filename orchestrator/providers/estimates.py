"""A guess at the tokens that a server did not report. It serves limits, and is never billed."""

from toolrelay.records import tool_definition

from .records import Prompt, Reply

_BYTES_PER_TOKEN = 4
_TOKENS_PER_ATTACHMENT = 1000
_ATTACHMENTS = ("image_url", "input_audio", "file")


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
