"""What a tool returns to ask a person."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import ToolDefinitionError
from .option_types import DAY, Seconds, check

MAX_QUESTION_CHARS = 4_000
MAX_CHOICES = 100
MAX_CHOICE_CHARS = 200


@dataclass(frozen=True)
class Question:
    """Return this from a tool, and a person's answer becomes its result.

    It may have 4,000 characters and 100 choices, and an answer 20,000 characters.

    Args:
        choices: The only answers that are accepted. By default, any text is.
        timeout: Seconds after which the call is `denied`.
    """

    text: str
    choices: Sequence[str] | None = None
    timeout: float = DAY

    def __post_init__(self) -> None:
        if not _is_text(self.text, MAX_QUESTION_CHARS):
            raise ToolDefinitionError(
                f"A Question must be text of 1 to {MAX_QUESTION_CHARS:,} characters."
            )
        if self.choices is not None and not (
            isinstance(self.choices, list | tuple)
            and 1 <= len(self.choices) <= MAX_CHOICES
            and all(_is_text(choice, MAX_CHOICE_CHARS) for choice in self.choices)
        ):
            raise ToolDefinitionError(
                f"A Question's choices must be a list of 1 to {MAX_CHOICES} texts, each of 1 to "
                f"{MAX_CHOICE_CHARS} characters."
            )
        check("A Question's timeout", self.timeout, Seconds)


def _is_text(value: object, limit: int) -> bool:
    return isinstance(value, str) and bool(value.strip()) and len(value) <= limit
