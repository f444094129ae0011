"""The models that this orchestrator can ask, by the names that runs give them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from toolrelay.config.models import ModelConfig, Server, model_from_environment
from toolrelay.config.models_file import read_models_file
from toolrelay.config.settings import Settings
from toolrelay.ledger.model_waits import ModelPolicy
from toolrelay.records import ToolSpec

from .endpoint import Endpoint
from .failures import ErrorType, ModelError
from .model import Model
from .untrusted import as_list, as_object, as_str, well_formed

_CHECK_SECONDS = 20
_REMEMBERED_NAMES = 1024


class Models:
    """Raises ToolrelayError for a mistake in the models file, a URL or a key."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._endpoints: dict[tuple[Server, bool], Endpoint] = {}
        file = settings.models_file
        configs = read_models_file(file, settings) if file else {}
        self.default = settings.model or next(iter(configs), None)
        """The model of a run that names none."""
        self.policy = ModelPolicy(
            models=configs,
            retry_seconds=settings.model_retry_seconds,
            extend="model_retry_seconds" not in settings.model_fields_set,
        )
        self._listed = {name: self._connect(config) for name, config in configs.items()}
        self._template = None if file else model_from_environment(settings)
        if self._template:
            self._endpoint(self._template)  # A malformed URL shows at start.
        # Without a file, callers may give any number of names.
        self._named = lru_cache(_REMEMBERED_NAMES)(self._from_template)

    @property
    def configured(self) -> bool:
        """Whether there is a server to ask. Without one, nothing is contacted."""
        return bool(self._listed or self._template)

    @property
    def listed(self) -> Sequence[str]:
        """The names in the models file, which are then the only ones. Empty without a file."""
        return list(self._listed)

    def get(self, name: str) -> Model:
        """Raises ModelError if there is no such model. Its `config.fallback` holds more names."""
        if not self._listed:
            return self._named(name)
        if name not in self._listed:
            raise ModelError(
                ErrorType.NOT_FOUND,
                "The run's model is not in this orchestrator's TOOLRELAY_MODELS_FILE, "
                f"which has: {', '.join(self._listed)}.",
            )
        return self._listed[name]

    async def names(self) -> list[str]:
        """The file's names, or TOOLRELAY_MODEL, or else the models that the server lists."""
        if self._listed:
            return list(self._listed)
        if self._settings.model:
            return [self._settings.model]
        endpoint = self._endpoint(self._require_template())
        listed = as_object(await endpoint.list_models(self._check_seconds))
        names = (as_str(as_object(model).get("id")) for model in as_list(listed.get("data")))
        return [well_formed(name) for name in names if name]

    async def check(self, name: str | None, tools: Sequence[ToolSpec] = ()) -> dict[str, str]:
        """Ask with these tools, without retries: see `Model.check`."""
        if name is None:
            await self.names()
            return {}
        # Only a completion proves the key, the quota and the name: many servers list their
        # models to anyone, or not at all.
        return await self.get(name).check(tools, self._check_seconds)

    def provider(self, name: str | None) -> str | None:
        """Who serves this model, if it is known here."""
        config = self._listed[name].config if name in self._listed else self._template
        return config.provider if config and name else None

    async def close(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.close()

    @property
    def _check_seconds(self) -> float:
        return min(_CHECK_SECONDS, self._settings.model_timeout_seconds)

    def _from_template(self, name: str) -> Model:
        return self._connect(replace(self._require_template(), name=name, model=name))

    def _require_template(self) -> ModelConfig:
        if self._template:
            return self._template
        for_openai = "OPENAI_API_KEY for OpenAI, or OPENAI_BASE_URL for any compatible server"
        for_anthropic = "ANTHROPIC_API_KEY for Anthropic"
        match self._settings.model_api:
            case None:
                needed = f"{for_anthropic}, {for_openai}"
            case api:
                keys = for_anthropic if api == "anthropic" else for_openai
                needed = f"{keys}, since TOOLRELAY_MODEL_API is {api}"
        raise ModelError(
            ErrorType.NOT_CONFIGURED, f"No model is configured: give the orchestrator {needed}."
        )

    def _connect(self, config: ModelConfig) -> Model:
        return Model(config, self._endpoint(config), self._settings.model_timeout_seconds)

    def _endpoint(self, config: ModelConfig) -> Endpoint:
        server, anthropic = key = config.server, config.api == "anthropic"
        if key not in self._endpoints:
            connections = self._settings.model_concurrency + 1  # One is for `check`.
            self._endpoints[key] = Endpoint(server, anthropic=anthropic, connections=connections)
        return self._endpoints[key]
