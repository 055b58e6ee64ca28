"""Faster float32 layers on AMD processors, where PyTorch's default kernel is at half speed for few rows."""

from functools import partial

import torch
from torch import nn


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
