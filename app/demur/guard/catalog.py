"""The models on offer: the engine's own, and the named ones of the settings."""

from dataclasses import replace
from pathlib import Path

from demur.config.adapters import Adapter
from demur.config.routes import Route, find_route, find_target
from demur.config.settings import Settings
from demur.core.errors import ConfigError, EngineUnavailableError
from demur.engines.opening import Engines
from demur.engines.protocol import ModelInfo
from demur.guard.adapters import Adapters
from demur.guard.profiles import Match, Profiles
from demur.policy.policy import PolicyChanges


class Catalog:
    def __init__(self, engines: Engines, settings: Settings) -> None:
        self.profiles = Profiles(engines, settings)
        self._adapters = Adapters(engines.served, settings)
        self._engine = engines.served
        self._checker = engines.checker
        self._settings = settings
        self._known: dict[str, ModelInfo] = {}

    async def refresh(self) -> None:
        """Asks the engine, and so shows that it answers."""
        with self.profiles.watching_for_outage():
            self._known = {model.name: model for model in await self._engine.models()}
        if not self._known:
            raise EngineUnavailableError("The engine serves no model.")

    async def verify(self) -> None:
        await self.refresh()
        wanted = {"model": self._settings.model}
        wanted |= {f"models.{name}.model": named.model for name, named in self._settings.models.items()}
        checkers = [info.name for info in await self._checker.models()] if self._checker else self._known
        for key, model in (wanted | {"checker": self._settings.checker}).items():
            known = checkers if key == "checker" else self._known
            if model and model not in known:
                raise ConfigError(f"{key}: the engine has no model {model!r}. It has: {', '.join(known)}.")
        await self._adapters.verify(self._known)

    async def listing(self) -> list[ModelInfo]:
        await self.refresh()
        listed = {} if self._settings.hide_engine_models else dict(self._known)
        for name in self._settings.models:
            model, _ = find_target(self._settings, name, await self._fallback_for(name))
            if target := self._known.get(model):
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

    async def route(
        self, name: str | None, changes: PolicyChanges | None = None
    ) -> tuple[Route, Match | None]:
        """With the model's profile, if it has one."""
        name = name or await self.default_name()
        fallback = await self._fallback_for(name)
        model, named = find_target(self._settings, name, fallback)
        if model not in self._known:  # vLLM can load an adapter at any time
            await self.refresh()
        given = named.profile or await self._given_profile(model)
        halt = self._adapters.halt_of(self._known.get(model))
        # The shipped profile is the base model's, however alike an adapter's probes may be.
        has_one = model in self._known and (given or not halt)
        match = await self.profiles.match(model, given) if has_one else None
        fitted = match.profile.policy if match else None
        return find_route(self._settings, name, fallback, changes, fitted, halt), match

    def adapter(self, model: str) -> Adapter | None:
        return self._adapters.find(self._known.get(model))

    def halt_adapters(self) -> list[str]:
        return [name for name, info in self._known.items() if self._adapters.halt_of(info)]

    async def profiled_model(self) -> str | None:
        """The model that `profile` is for: the one of the name that it records, or else the default one."""
        default = await self.default_model()
        if not self._settings.profile:
            return None
        recorded = self.profiles.loaded[self._settings.profile].model.name
        return recorded if recorded in self._known else default

    async def _given_profile(self, model: str) -> Path | None:
        return self._settings.profile if model == await self.profiled_model() else None

    async def _fallback_for(self, name: str) -> str:
        default = await self.default_model()
        return name if name in self._known else default

    def base_of(self, model: str) -> str:
        info = self._known.get(model)
        return info.parent if info and info.parent else model
