"""The models on offer: the engine's own, and the named ones of the settings."""

from dataclasses import replace

from demur.config.settings import Settings
from demur.core.errors import ConfigError, EngineUnavailableError
from demur.engines.protocol import Engine, ModelInfo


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
        default = await self.default_model()
        listed = {} if self._settings.hide_engine_models else dict(self._known)
        for name, named in self._settings.models.items():
            if target := self._known.get(named.model or default):
                listed[name] = replace(target, name=name, parent=None)
        return list(listed.values())

    async def default_model(self) -> str:
        if not (self._settings.model or self._known):
            await self.refresh()
        return self._settings.model or next(iter(self._known))

    async def base_of(self, model: str) -> str:
        if model not in self._known:  # vLLM can load an adapter at any time
            await self.refresh()
        info = self._known.get(model)
        return info.parent if info and info.parent else model
