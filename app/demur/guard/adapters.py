"""Which of an engine's models are HALT adapters, and whether they sit on the right base model."""

import logging
import shlex
from collections.abc import Mapping
from pathlib import Path

from demur.config.adapters import Adapter, adapters_of, lora_flags
from demur.config.settings import Settings
from demur.core.errors import ConfigError
from demur.engines.fingerprint import is_identical
from demur.engines.protocol import Engine, ModelInfo
from demur.policy.policy import DEFAULT_THRESHOLDS, Halt

log = logging.getLogger(__name__)


class Adapters:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine = engine
        self._settings = settings
        self._adapters = adapters_of(settings)

    def find(self, model: ModelInfo | None) -> Adapter | None:
        """An engine's adapter is taken for the shipped one if it has its name and its base model."""
        adapter = self._adapters.get(model.name) if model else None
        if model and adapter and adapter.is_shipped and not adapter.is_named_for(model.parent or ""):
            return None
        return adapter

    def halt_of(self, model: ModelInfo | None) -> Halt | None:
        adapter = self.find(model)
        card = adapter.card if adapter else None
        carded = Halt(card.style, card.threshold) if card and card.style else None
        if not (model and (declared := self._settings.halt.get(model.name))):
            return carded
        usual = carded or Halt("halt", DEFAULT_THRESHOLDS["unsure"])
        threshold = usual.threshold if declared.threshold is None else declared.threshold
        return Halt(declared.style or usual.style, threshold)

    async def verify(self, known: Mapping[str, ModelInfo]) -> None:
        for adapter in (adapter for adapter in self._adapters.values() if not adapter.is_shipped):
            if adapter.name not in known:
                raise ConfigError(
                    f"The engine has no adapter {adapter.name!r}. It has: {', '.join(known)}. "
                    f"Start vLLM with: {shlex.join(lora_flags([adapter]))}"
                )
            if (base := known[adapter.name].parent) and not await self._fits(adapter, base):
                self._refuse(adapter, base)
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
