"""The models on offer: the engine's own, and the named ones of the settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from demur.config.adapters import Adapter
from demur.config.routes import Route, find_route
from demur.config.settings import NamedModel, Settings
from demur.core.errors import ConfigError, EngineError, EngineUnavailableError, UnknownModelError
from demur.engines.opening import Engines
from demur.engines.protocol import ModelInfo
from demur.guard.adapters import Adapters
from demur.guard.fingerprints import Fingerprints
from demur.guard.profiles import Match, Profiles
from demur.policy.policy import PolicyChanges


class Catalog:
    def __init__(self, engines: Engines, settings: Settings) -> None:
        self.profiles = Profiles(engines, settings)
        self.fingerprints = Fingerprints(engines, settings)
        self._adapters = Adapters(engines.served, settings)
        self._engine = engines.served
        self._checker = engines.checker
        self._settings = settings
        self._known: dict[str, ModelInfo] = {}

    @property
    def engine_models(self) -> list[str]:
        """As the engine last listed them."""
        return list(self._known)

    @contextmanager
    def watching_for_outage(self) -> Iterator[None]:
        """An engine that comes back may have other weights."""
        try:
            yield
        except EngineError as error:
            if error.status != 429:
                self.profiles.doubt_all()
                self.fingerprints.doubt_all()
            raise

    async def refresh(self) -> None:
        """Asks the engine, and so shows that it answers."""
        with self.watching_for_outage():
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
            if model and model not in known and f"{model}:latest" not in known:
                raise ConfigError(f"{key}: the engine has no model {model!r}. It has: {', '.join(known)}.")
        await self._adapters.verify(self._known)

    async def listing(self) -> list[ModelInfo]:
        await self.refresh()
        return self._listed()

    async def default_model(self) -> str:
        if not self._known:
            await self.refresh()
        return self._default_model()

    async def default_name(self) -> str:
        """What a request without `model` gets."""
        hidden = self._settings.hide_engine_models
        return next(iter(self._settings.models)) if hidden else await self.default_model()

    async def target(self, name: str | None) -> tuple[str, NamedModel]:
        """Only what the engine lists: llama.cpp answers to any name, which would evade a named model."""
        name = name or await self.default_name()
        if not self._known:
            await self.refresh()
        model, named = self._target_of(name)
        if model not in self._known:
            await self.refresh()  # vLLM can load an adapter at any time
            model, named = self._target_of(name)
        if model not in self._known:
            raise UnknownModelError(name, [info.name for info in self._listed()])
        return model, named

    async def route(
        self, name: str | None, changes: PolicyChanges | None = None
    ) -> tuple[Route, Match | None]:
        """With the model's profile, if it has one."""
        model, named = await self.target(name)
        given = named.profile or await self._given_profile(model)
        halt = self._adapters.halt_of(self._known.get(model))
        # The shipped profile is the base model's, however alike an adapter's probes may be.
        match = await self.profiles.match(model, given) if given or not halt else None
        fitted = match.profile.policy if match else None
        return find_route(self._settings, model, named, changes, fitted, halt), match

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

    def base_of(self, model: str) -> str:
        info = self._known.get(model)
        return info.parent if info and info.parent else model

    def continues_replies(self, model: str) -> bool:
        return model in self._known and self._known[model].continues_replies

    def _listed(self) -> list[ModelInfo]:
        listed = {} if self._settings.hide_engine_models else dict(self._known)
        for name in self._settings.models:
            if target := self._known.get(self._target_of(name)[0]):
                listed[name] = replace(target, name=name, parent=None)
        return list(listed.values())

    def _target_of(self, name: str) -> tuple[str, NamedModel]:
        """With the engine's model: for a named model that gives none, its namesake or else the default."""
        models, full = self._settings.models, self._in_full(name)
        named = models.get(name) or next((models[key] for key in models if self._in_full(key) == full), None)
        if named is None:
            if self._settings.hide_engine_models:
                raise UnknownModelError(name, list(models))
            return full, NamedModel()
        if named.model:
            return self._in_full(named.model), named
        return full if full in self._known else self._default_model(), named

    def _default_model(self) -> str:
        return self._in_full(self._settings.model or next(iter(self._known)))

    def _in_full(self, name: str) -> str:
        """Ollama lists a model with its tag, which its users leave out."""
        return f"{name}:latest" if name not in self._known and f"{name}:latest" in self._known else name
