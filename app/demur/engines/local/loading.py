"""Loads a model, its tokenizer and its adapters onto the best hardware there is."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, PeftModel
from torch import nn
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    DynamicCache,
)

from demur.core.errors import AdapterError, ConfigError

log = logging.getLogger(__name__)

NO_ADAPTER = "__base__"  # PEFT's name for it


@dataclass(frozen=True)
class LoadedModel:
    network: Any
    bare: Any  # the same weights without the adapters' layers, which cost time even when idle
    tokenizer: Any
    adapter_ids: Mapping[str, str]  # by public name
    end_ids: frozenset[int]
    context_length: int
    vocabulary_size: int


def load(name: str, adapters: Mapping[str, Path], dtype_name: str) -> LoadedModel:
    if name in adapters:
        raise ConfigError(f"Adapter {name!r} has the model's own name. Give it another.")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = best_dtype(device) if dtype_name == "auto" else getattr(torch, dtype_name)
    log.info(
        "Loading %s on %s in %s (a first run downloads it)", name, device, str(dtype).removeprefix("torch.")
    )
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(name)
        network: Any = load_network(name, dtype=dtype, device_map=device)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot load the model {name!r}: {error}") from error
    if not tokenizer.chat_template:
        raise ConfigError(f"{name} has no chat template. Use an instruction-tuned model.")
    if any(DynamicCache(config=network.config).is_linear):
        raise ConfigError(f"{name} has recurrent layers, which the embedded engine cannot batch. Use vLLM.")

    config = network.config.get_text_config()
    declared = network.generation_config.eos_token_id
    end_ids = {tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])} - {None}
    # PEFT makes module names of adapter names, so it would refuse one with a dot.
    adapter_ids = {adapter: f"adapter{number}" for number, adapter in enumerate(adapters)}
    tensors = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
    bare = copy.deepcopy(network, tensors) if adapters else network
    for adapter, path in adapters.items():
        try:
            network = _with_adapter(network, path, adapter_ids[adapter])
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            cause = " ".join(str(error).split())[:300]
            raise AdapterError(adapter, f"cannot be loaded on {name}: {cause}") from error
    packed: dict[int, torch.Tensor] = {}
    for each in (network, bare):
        speed_up_on_amd(each)
        _pack_weights(each, packed)
    return LoadedModel(
        network=network.eval(),
        bare=bare.eval(),
        tokenizer=tokenizer,
        adapter_ids=adapter_ids,
        end_ids=frozenset(end_ids),
        context_length=config.max_position_embeddings,
        vocabulary_size=config.vocab_size,
    )


def load_network(name: str, **options: Any) -> Any:
    """Loads a model whole. Its text-only class would give its layers other names than vLLM knows."""
    is_multimodal = type(AutoConfig.from_pretrained(name)) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return (AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM).from_pretrained(
        name, **options
    )


def best_dtype(device: str) -> torch.dtype:
    # Emulated bfloat16 is several times slower than float32.
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.bfloat16 if native else torch.float32


def _with_adapter(network: Any, path: Path, adapter_id: str) -> Any:
    config = PeftConfig.from_pretrained(str(path))
    if not isinstance(config, LoraConfig) or config.use_dora:
        raise ValueError("only plain LoRA adapters can share a batch")
    if not isinstance(network, PeftModel):
        return PeftModel.from_pretrained(network, str(path), adapter_name=adapter_id)
    network.load_adapter(str(path), adapter_name=adapter_id)
    return network


def _pack_weights(network: nn.Module, packed: dict[int, torch.Tensor]) -> None:
    """oneDNN would lay out each bfloat16 weight anew at every call, which doubles the time of a token."""
    if not (torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx512_bf16")):
        return
    for layer in network.modules():
        if type(layer) is nn.Linear and layer.weight.is_cpu and layer.weight.dtype == torch.bfloat16:
            if id(layer.weight) not in packed:
                packed[id(layer.weight)] = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach())
            layer.forward = partial(_packed_linear, packed[id(layer.weight)], layer.bias)  # type: ignore[method-assign]


def _packed_linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
    outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


def speed_up_on_amd(network: nn.Module) -> None:
    if (
        "AMD" not in str(torch.cpu.get_capabilities().get("cpu_name"))
        or not torch.backends.mkldnn.is_available()
    ):
        return
    for layer in network.modules():
        if type(layer) is nn.Linear and layer.weight.is_cpu and layer.weight.dtype == torch.float32:
            layer.forward = partial(_linear, layer)  # type: ignore[method-assign]


def _linear(layer: nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    rows = inputs.reshape(-1, layer.in_features)
    if len(rows) == 1 and not torch.is_grad_enabled():
        outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(rows, layer.weight, None, "none", [], "")
    else:
        outputs = (layer.weight @ rows.T).T.contiguous()
    if layer.bias is not None:
        outputs += layer.bias
    return outputs.view(*inputs.shape[:-1], layer.out_features)
