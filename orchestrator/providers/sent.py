"""How a request was made, kept with its run so that the request can be built again.

The messages and the tools are stored anyway. This is the rest, which a deploy may change.
"""

from collections.abc import Collection
from typing import Any

from pydantic import BaseModel

from toolrelay.config.models import ModelConfig, Server
from toolrelay.config.settings import ModelApi

from .records import Prompt, Request
from .request import build_request


class Sent(BaseModel):
    name: str
    model: str
    address: str
    api: ModelApi = "chat"
    model_params: dict[str, Any] = {}
    strip_fields: list[str] = []
    images: bool = True
    adjustments: list[str] = []

    def rebuild(self, prompt: Prompt) -> Request:
        config = ModelConfig(
            name=self.name,
            model=self.model,
            server=Server(self.address, "", "", ""),
            api=self.api,
            model_params=self.model_params,
            strip_fields=frozenset(self.strip_fields),
            images=self.images,
        )
        return build_request(prompt, config, self.adjustments)


def describe(config: ModelConfig, adjustments: Collection[str]) -> str:
    """A `Sent` as JSON. It holds no key."""
    return Sent(
        name=config.name,
        model=config.model,
        address=config.server.address,
        api=config.api,
        model_params=config.model_params,
        strip_fields=sorted(config.strip_fields),
        images=config.images,
        adjustments=sorted(adjustments),
    ).model_dump_json(exclude_defaults=True)
