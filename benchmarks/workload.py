"""The work that every system is given, and the check of what it answers."""

import hashlib
import secrets
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Self

Ask = Callable[[str], Awaitable[str | None]]
"""Makes one whole run on some system: a question in, its answer out."""


class BenchmarkError(Exception):
    """The benchmark cannot go on, or its figures would mean nothing."""


class WrongAnswer(BenchmarkError):
    pass


def mirrored(text: str) -> str:
    """What every tool returns. It differs from the argument, so a call cannot be skipped."""
    return text[::-1]


def digest(results: Iterable[str]) -> str:
    """The model's answer: it changes if any result is wrong, missing, repeated or out of order."""
    return hashlib.sha256("\n".join(results).encode()).hexdigest()


@dataclass(frozen=True)
class Plan:
    """One run. Its question spells it out, so the model keeps no state."""

    iterations: int = 3
    width: int = 4
    seed: str = field(default_factory=lambda: secrets.token_hex(8))

    @classmethod
    def of(cls, question: str) -> Self:
        iterations, width, seed = question.split()
        return cls(int(iterations), int(width), seed)

    @property
    def question(self) -> str:
        return f"{self.iterations} {self.width} {self.seed}"

    @property
    def calls(self) -> int:
        return self.iterations * self.width

    def texts(self, iteration: int) -> list[str]:
        """The argument of each call of one iteration."""
        return [f"{self.seed}-{iteration}-{place}" for place in range(self.width)]

    def check(self, answer: str | None) -> None:
        expected = digest(mirrored(text) for i in range(self.iterations) for text in self.texts(i))
        if answer != expected:
            raise WrongAnswer(f"The run {self.question!r} answered {answer!r}, not {expected!r}.")


async def checked_run(ask: Ask) -> None:
    plan = Plan()
    plan.check(await ask(plan.question))
