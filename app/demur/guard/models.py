"""The models on offer: the engine's own, its adapters, and the named ones of the settings."""

import logging
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from demur.config.adapters import Adapter, adapters_of, lora_flags
from demur.config.settings import NamedModel, Settings
from demur.core.errors import ConfigError, EngineError, EngineUnavailableError, UnknownModelError
from demur.core.messages import JsonObject
from demur.core.prompts import Prompts
from demur.engines.base import Engine, ModelInfo
from demur.engines.opening import Engines
from demur.engines.probes import ProbeCache, has_no_effect, is_identical, logprob_fault
from demur.guard.profiles import Profiles
from demur.policy.policy import DEFAULT_DIAL, Kind
from demur.policy.profile import Profile
from demur.policy.report import Note
from demur.text.abstention import Style

log = logging.getLogger(__name__)


class HaltAdapter(NamedTuple):
    style: Style
    threshold: float  # the default of `unsure`


@dataclass(frozen=True, slots=True)
class Target:
    """What a request's `model` stands for."""

    model: str  # the engine's
    named: NamedModel
    halt: HaltAdapter | None = None
    profile: Profile | None = None
    notes: Sequence[Note] = ()  # what has changed since that was fitted
    continues_replies: bool = True

    def section(self, kind: Kind) -> Profile | None:
        return self.profile.by_kind.get(kind) if self.profile else None

    def with_defaults(self, params: JsonObject) -> JsonObject:
        is_limited = params.get("max_completion_tokens") is not None
        return params | {
            name: value
            for name, value in self.named.sampling.model_dump(exclude_none=True).items()
            if params.get(name) is None and not (name == "max_tokens" and is_limited)
        }


class Catalog:
    def __init__(self, engines: Engines, settings: Settings, prompts: Prompts) -> None:
        self.profiles = Profiles(engines, settings, prompts)
        self._prompts = prompts
        self._logprob_faults: ProbeCache[str | None] = ProbeCache()
        self._adapters = Adapters(engines.served, settings)
        self._engine = engines.served
        self._checker = engines.checker
        self._settings = settings
        self._known: dict[str, ModelInfo] = {}

    @property
    def engine_models(self) -> list[str]:
        """The names of the engine's models, as it last listed them."""
        return list(self._known)

    @contextmanager
    def watching_for_outage(self) -> Iterator[None]:
        """Expires the probes when the engine fails, since it may come back with other weights."""
        try:
            yield
        except EngineError as error:
            if error.status != 429:
                self.profiles.expire()
            raise

    async def refresh(self) -> None:
        """Lists the engine's models again, and so shows that it answers."""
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

    async def default_name(self) -> str:
        """The name of the model for a request without `model`."""
        if not self._known:
            await self.refresh()
        return self._default_name()

    async def target(self, name: str | None) -> Target:
        """Resolves a name to a listed model. llama.cpp answers to any, which would evade a named model."""
        default = await self.default_name()
        name = name or default
        model, named = self._target_of(name)
        if model not in self._known:
            await self.refresh()  # vLLM can load an adapter at any time
            model, named = self._target_of(name)
        if model not in self._known:
            raise UnknownModelError(name, [info.name for info in self._listed()])
        info = self._known[model]
        given = named.profile or (self._settings.profile if model == self.profiled_model() else None)
        halt = self._adapters.halt_of(info)
        # The shipped profile is the base model's, however alike an adapter's probes may be.
        profile, notes = await self.profiles.resolve(model, given) if given or not halt else (None, [])
        return Target(model, named, halt, profile, notes, info.continues_replies)

    def unverified_target(self, name: str | None) -> Target:
        """By the settings, and by what the engine last listed. It asks nothing."""
        model, named = self._target_of(name or self._default_name())
        is_profiled = not self._known or model == self.profiled_model()
        given = named.profile or (self._settings.profile if is_profiled else None)
        halt = self._adapters.halt_of(self._known.get(model))
        return Target(model, named, halt, self.profiles.loaded[given] if given else None)

    def listed_model(self, name: str | None) -> str | None:
        """The engine's model for a name, if the engine last listed it. It asks nothing."""
        with suppress(UnknownModelError):
            if self._known and (model := self._target_of(name or self._default_name())[0]) in self._known:
                return model
        return None

    async def logprob_fault(self, model: str) -> str | None:
        """Why the model's logprobs are of no use. A pass is remembered for good, and a fault for a while."""

        async def probe() -> tuple[str | None, float]:
            fault = await logprob_fault(self._engine, model, self._prompts)
            return fault, self._settings.probe_interval if fault else math.inf

        fault = await self._logprob_faults.get(model, probe)
        return fault and (
            f"For {model}, the engine {fault}, so a method that reads them cannot work. "
            "`consistency` and `taa` need no logprobs: try --method consistency."
        )

    def adapter(self, model: str) -> Adapter | None:
        return self._adapters.find(self._known.get(model))

    def halt_adapters(self) -> list[str]:
        return [name for name, info in self._known.items() if self._adapters.halt_of(info)]

    def profiled_model(self) -> str | None:
        """The model that `profile` is for: the one of the name that it records, or else the default one."""
        if not self._settings.profile:
            return None
        recorded = self.profiles.loaded[self._settings.profile].model.name
        return recorded if recorded in self._known else self.default_model()

    def base_of(self, model: str) -> str:
        info = self._known.get(model)
        return info.parent if info and info.parent else model

    def _listed(self) -> list[ModelInfo]:
        listed = {} if self._settings.hide_engine_models else dict(self._known)
        for name in self._settings.models:
            if target := self._known.get(self._target_of(name)[0]):
                listed[name] = replace(target, name=name, parent=None)
        return list(listed.values())

    def _target_of(self, name: str) -> tuple[str, NamedModel]:
        """The engine's model for a name, and its settings. With no `model`, its namesake or the default."""
        models, full = self._settings.models, self._in_full(name)
        named = models.get(name) or next((models[key] for key in models if self._in_full(key) == full), None)
        if named is None:
            if self._settings.hide_engine_models:
                raise UnknownModelError(name, list(models))
            return full, NamedModel()
        if named.model:
            return self._in_full(named.model), named
        return full if full in self._known else self.default_model(), named

    def _default_name(self) -> str:
        return (
            next(iter(self._settings.models)) if self._settings.hide_engine_models else self.default_model()
        )

    def default_model(self) -> str:
        return self._in_full(self._settings.model or next(iter(self._known), ""))

    def _in_full(self, name: str) -> str:
        """The name with its tag, where Ollama lists one that its users leave out."""
        return f"{name}:latest" if name not in self._known and f"{name}:latest" in self._known else name


class Adapters:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine = engine
        self._settings = settings
        self._adapters = adapters_of(settings)

    def find(self, model: ModelInfo | None) -> Adapter | None:
        """The adapter for an engine's model. The shipped one must match in both name and base model."""
        adapter = self._adapters.get(model.name) if model else None
        if model and adapter and adapter.is_shipped and not adapter.is_named_for(model.parent or ""):
            return None
        return adapter

    def halt_of(self, model: ModelInfo | None) -> HaltAdapter | None:
        adapter = self.find(model)
        card = adapter.card if adapter else None
        carded = HaltAdapter(card.style, card.threshold) if card and card.style else None
        if not (model and (declared := self._settings.halt.get(model.name))):
            return carded
        usual = carded or HaltAdapter("halt", DEFAULT_DIAL)
        threshold = usual.threshold if declared.threshold is None else declared.threshold
        return HaltAdapter(declared.style or usual.style, threshold)

    async def verify(self, known: Mapping[str, ModelInfo]) -> None:
        for adapter in (adapter for adapter in self._adapters.values() if not adapter.is_shipped):
            if adapter.name not in known:
                raise ConfigError(
                    f"The engine has no adapter {adapter.name!r}. It has: {', '.join(known)}. "
                    f"Start vLLM with: {shlex.join(lora_flags([adapter]))}"
                )
            if (base := known[adapter.name].parent) and not await self._fits(adapter, base):
                self._refuse(adapter, base)
            if base:
                await self._require_applied(adapter, base)
        for name in self._settings.halt:
            if name not in known:
                raise ConfigError(f"halt.{name}: the engine has no such model. It has: {', '.join(known)}.")

    async def _fits(self, adapter: Adapter, base: str) -> bool:
        if adapter.is_named_for(base):
            return True
        if adapter.card:
            return await is_identical(self._engine, base, adapter.card.base_identity)
        # Only two names on the hub tell anything: a folder or a server may call a model what it likes.
        return not all(map(_is_hub_name, (base, adapter.base_model or "")))

    async def _require_applied(self, adapter: Adapter, base: str) -> None:
        """vLLM skips, with no error, an adapter whose weights it cannot place."""
        if await has_no_effect(self._engine, adapter.name, base):
            raise ConfigError(
                f"The engine ignores the adapter {adapter.name!r}: its logprobs are those of {base}. Its "
                "weights may have other names than the engine's. Train it again with `demur halt train`."
            )

    def _refuse(self, adapter: Adapter, base: str) -> None:
        fault = f"Adapter {adapter.name!r} was trained on {adapter.base_model}, and the engine runs {base}."
        if self._settings.on_mismatch == "estimate":
            log.warning("%s", fault)
            return
        fix = "Start vLLM with that model" if self._settings.upstream else f"Add --model {adapter.base_model}"
        raise ConfigError(
            f"{fault} {fix}, or train an adapter for this one. For a quantised copy of the same model, "
            'set on_mismatch = "estimate".'
        )


def _is_hub_name(name: str) -> bool:
    return name.count("/") == 1 and name[0].isalnum() and not Path(name).exists()
