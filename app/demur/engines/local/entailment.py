"""A small classifier that says whether a passage entails a statement."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from demur.core.errors import ConfigError, ContextLengthError

log = logging.getLogger(__name__)


class LocalEntailment:
    def __init__(self, name: str) -> None:
        log.info("Loading %s (a first run downloads it)", name)
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(name)
            network: Any = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot load the entailment model {name!r}: {error}") from error
        labels = {label.lower(): number for label, number in network.config.label2id.items()}
        if "entailment" not in labels:
            raise ConfigError(f"{name} has no label `entailment`. Use an NLI model.")
        self._label = labels["entailment"]
        self._network = network.to("cuda" if torch.cuda.is_available() else "cpu").eval()
        self._max_tokens = min(self._tokenizer.model_max_length, network.config.max_position_embeddings)
        self._worker = ThreadPoolExecutor(1, "demur-entailment")  # one pass already takes every core

    async def entails(self, passage: str, statement: str) -> tuple[float, int]:
        return await asyncio.get_running_loop().run_in_executor(self._worker, self._run, passage, statement)

    def _run(self, passage: str, statement: str) -> tuple[float, int]:
        inputs = self._tokenizer(
            passage, statement, return_tensors="pt", split_special_tokens=True, verbose=False
        )
        tokens = inputs["input_ids"].shape[1]
        if tokens > self._max_tokens:
            raise ContextLengthError("The passage is too long for the entailment model.")
        with torch.inference_mode():
            logits = self._network(**inputs.to(self._network.device)).logits[0]
        return float(logits.softmax(dim=-1)[self._label]), tokens
