"""The models on offer: the engine's own, and the named ones of the settings."""

from dataclasses import replace

from demur.config.routes import Route, find_route
from demur.config.settings import Settings
from demur.core.errors import ConfigError, EngineUnavailableError
from demur.engines.protocol import Engine, ModelInfo
from demur.policy.policy import PolicyChanges


class Catalog:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine = engine
        self._settings = settings
        self._known: dict[str, ModelInfo] = {}

    async def refresh(self) -> None:
        """Asks the engine, and so shows that it answers."""
        self._known = {model.name: model for model in await self._engine.models()}
        if not self._known:
            raise EngineUnavailableError("The engine serves no model.")

    async def verify(self) -> None:
        await self.refresh()
        wanted = {"model": self._settings.model}
        wanted |= {f"models.{name}.model": named.model for name, named in self._settings.models.items()}
        for key, model in wanted.items():
            if model and model not in self._known:
                raise ConfigError(
                    f"{key}: the engine has no model {model!r}. It has: {', '.join(self._known)}."
                )

    async def listing(self) -> list[ModelInfo]:
        await self.refresh()
        listed = {} if self._settings.hide_engine_models else dict(self._known)
        for name in self._settings.models:
            if target := self._known.get((await self.route(name)).engine_model):
                listed[name] = replace(target, name=name, parent=None)
        return list(listed.values())

    async def default_model(self) -> str:
        if not self._known:
            await self.refresh()
        return self._settings.model or next(iter(self._known))

    async def default_name(self) -> str:
        """What a request without `model` gets."""
        hidden = self._settings.hide_engine_models
        return next(iter(self._settings.models)) if hidden else await self.default_model()

    async def route(self, name: str | None, changes: PolicyChanges | None = None) -> Route:
        default = await self.default_model()
        name = name or await self.default_name()
        return find_route(self._settings, name, name if name in self._known else default, changes)

    async def base_of(self, model: str) -> str:
        if model not in self._known:  # vLLM can load an adapter at any time
            await self.refresh()
        info = self._known.get(model)
        return info.parent if info and info.parent else model
