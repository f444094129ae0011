"""The models that runs may name, and the servers that have them."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from ..records import Usage
from .settings import ModelApi, Settings

OPENAI_URL = "https://api.openai.com/v1"
ANTHROPIC_URL = "https://api.anthropic.com"
# OpenTelemetry's name for each provider, by the end of its hosts.
_PROVIDERS = {
    "openai.com": "openai",
    "openai.azure.com": "azure.ai.openai",
    "cognitiveservices.azure.com": "azure.ai.openai",
    "ai.azure.com": "azure.ai.inference",
    "anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "googleapis.com": "gcp.vertex_ai",
    "cohere.ai": "cohere",
    "cohere.com": "cohere",
    "deepseek.com": "deepseek",
    "groq.com": "groq",
    "mistral.ai": "mistral_ai",
    "perplexity.ai": "perplexity",
    "x.ai": "x_ai",
}


@dataclass(frozen=True, slots=True)
class Server:
    """An address and its key. Both may be secret, so errors name where each was set."""

    url: str = field(repr=False)
    key: str = field(repr=False)
    url_source: str
    key_source: str

    @property
    def address(self) -> str:
        """The URL without its password and its query."""
        return _address_of(self.url)

    @property
    def provider(self) -> str | None:
        """None for a host that is not a known provider's, such as your own."""
        return _provider_at(self.url)


@lru_cache(maxsize=256)
def _address_of(text: str) -> str:
    url = urlsplit(text.strip())
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"


@lru_cache(maxsize=256)
def _provider_at(url: str) -> str | None:
    host = f".{urlsplit(url.strip()).hostname}"
    if host.startswith(".bedrock"):
        return "aws.bedrock"
    return next((name for end, name in _PROVIDERS.items() if host.endswith(f".{end}")), None)


@dataclass(frozen=True, slots=True)
class Price:
    """Per million tokens."""

    input: Decimal
    cached_input: Decimal
    cache_write: Decimal
    output: Decimal
    above: int = 0
    """These prices are for a request whose prompt has more tokens than this."""
    long_prompt: "Price | None" = None

    def cost(self, usage: Usage) -> Decimal:
        if self.long_prompt and usage.prompt_tokens > self.long_prompt.above:
            return self.long_prompt.cost(usage)
        uncached = max(usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        # Some servers count reasoning only in the total, and charge for it as output.
        written = max(usage.completion_tokens, usage.total_tokens - usage.prompt_tokens)
        millionths = (
            uncached * self.input
            + usage.cached_tokens * self.cached_input
            + usage.cache_write_tokens * self.cache_write
            + written * self.output
        )
        return millionths.scaleb(-6).normalize()


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelConfig:
    name: str
    """What runs give as `model`."""
    model: str
    """The provider's name for it."""
    server: Server
    api: ModelApi = "chat"
    api_chosen: bool = False
    """If nobody chose `chat`, the model may be moved to `responses`."""
    model_params: dict[str, Any] = field(default_factory=dict)
    """Defaults, under the run's own."""
    strip_fields: frozenset[str] = frozenset()
    fallback: tuple[str, ...] = ()
    max_concurrency: int | None = None
    rate_limit: str | None = None
    price: Price | None = None
    images: bool = True
    context_tokens: int | None = None

    @property
    def provider(self) -> str:
        """An unknown server goes by the name of the provider whose API it imitates."""
        return self.server.provider or ("anthropic" if self.api == "anthropic" else "openai")


def default_server(settings: Settings, api: ModelApi) -> Server:
    """The server that the environment names for this API, or else the provider's own."""
    if api == "anthropic":
        prefix, key = "ANTHROPIC", settings.anthropic_api_key
        url = settings.anthropic_base_url or ANTHROPIC_URL
    else:
        prefix, key = "OPENAI", settings.openai_api_key
        url = settings.openai_base_url or OPENAI_URL
    secret = key.get_secret_value() if key else ""
    return Server(url, secret, f"{prefix}_BASE_URL", f"{prefix}_API_KEY")


def default_api(settings: Settings) -> ModelApi:
    only_anthropic = _is_given(settings, "anthropic") and not _is_given(settings, "chat")
    return settings.model_api or ("anthropic" if only_anthropic else "chat")


def _is_given(settings: Settings, api: ModelApi) -> bool:
    if api == "anthropic":
        return bool(settings.anthropic_base_url or settings.anthropic_api_key)
    return bool(settings.openai_base_url or settings.openai_api_key)


def model_from_environment(settings: Settings) -> ModelConfig | None:
    """What every model is like without a models file. None if no key or address is given."""
    api = default_api(settings)
    if not _is_given(settings, api):
        return None
    return ModelConfig(
        name=settings.model or "",
        model=settings.model or "",
        server=default_server(settings, api),
        api=api,
        api_chosen=settings.model_api is not None,
        strip_fields=frozenset(settings.strip_fields),
    )


def has_model_server(settings: Settings) -> bool:
    return bool(settings.models_file or model_from_environment(settings))
