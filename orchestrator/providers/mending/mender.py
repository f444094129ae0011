"""Chooses the next request after each refusal of one prompt."""

import re
from collections.abc import Mapping
from dataclasses import replace

from toolrelay.config.models import ModelConfig

from ..failures import ModelError
from ..records import Adjustments, Prompt
from ..request import build_request
from .complaints import Complaint
from .memory import Memory, Scope
from .table import MENDINGS, Mending

_MAX_REQUESTS = 32
_ID_OR_TIME = re.compile(r"(?<![\w-])(?=[A-Za-z_-]*\d)[\w-]{12,}|\d\d:\d\d:\d\d[.\d]*")
"""Gateways put these in each refusal, which is still the same one."""


class Mender:
    def __init__(self, prompt: Prompt, config: ModelConfig, start: Adjustments) -> None:
        self.prompt = prompt
        self.adjustments = start
        """Those of the latest request."""
        self.refused_tools: dict[str, str] = {}
        """The tools that had to be sent in another form, with what the server said of each."""
        self._config = config
        self._start = start
        self._made: Mapping[Mending, Adjustments] = {}
        self._tried = {start}
        self._narrowed: dict[Mending, Scope] = {}
        self._words = ""
        self._made_before_words: Mapping[Mending, Adjustments] = {}

    def complaint(self, error: ModelError) -> Complaint:
        request = build_request(self.prompt, self._config, self.adjustments)
        return Complaint(error, request, self.prompt, self._config, self.adjustments)

    def mend(self, complaint: Complaint) -> Mending | None:
        """Change `adjustments` to those of a request that may pass. None if none is left to try."""
        if (words := _ID_OR_TIME.sub("", complaint.words)) != self._words:
            self._words, self._made_before_words = words, self._made
        if len(self._tried) >= _MAX_REQUESTS:
            return None
        for row in MENDINGS:
            if (said := row.asked_by.search(complaint.words)) and self._try(row, complaint):
                if complaint.tool:
                    self.refused_tools.setdefault(complaint.tool.name, complaint.error.detail)
                if row.scope is not Scope.REQUEST and complaint.may_be_quoting(said[0]):
                    self._narrowed[row] = Scope.CONVERSATION
                elif row.narrower and (scope := row.narrower(complaint)):
                    self._narrowed.setdefault(row, scope)
                return row
        return None

    def teach(self, memory: Memory) -> None:
        """For once the server has answered. One caller's words must not change others' requests."""
        for row, adjustments in self._made.items():
            memory.learn(self._narrowed.get(row, row.scope), self.prompt, adjustments)

    def _try(self, row: Mending, complaint: Complaint) -> bool:
        # What other rows did since the server first said this has not helped, so it is undone.
        kept = dict(self._made_before_words)
        if row.guesses:
            kept.pop(row, None)
        elif row in self._made:
            kept[row] = self._made[row]
        settled = self._start.union(*kept.values())
        for wanted in map(frozenset, row.tries(replace(complaint, settled=settled))):
            adjustments = settled | wanted
            is_new = adjustments != settled and adjustments not in self._tried
            if is_new and self._body(adjustments) != self._body(settled):
                self._made = {**kept, row: kept.get(row, wanted) | wanted}
                self._tried.add(adjustments)
                self.adjustments = adjustments
                return True
        return False

    def _body(self, adjustments: Adjustments) -> object:
        return build_request(self.prompt, self._config, adjustments).body
