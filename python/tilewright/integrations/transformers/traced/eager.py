"""A call that is not one kernel: the model's own code, with our kernels in its linear layers."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.models.modules import linear

_FLOATS = (torch.bfloat16, torch.float16, torch.float32)


def _is_unpatched(forward: Any) -> bool:
    is_own = getattr(forward, "__globals__", None) is vars(nn.modules.linear)
    return is_own and forward is nn.Linear.forward and nn.functional.linear is torch._C._nn.linear


def _forward(module: nn.Linear, input: Tensor) -> Tensor:
    """It leaves to PyTorch whatever is not a plain product for inference, mistakes included."""
    x, usual = input, type(module).forward
    if torch.compiler.is_compiling() or not _is_unpatched(usual):
        return usual(module, x)
    weight, bias = module.weight, module.bias
    tensors = (x, weight) if bias is None else (x, weight, bias)
    is_plain = (
        all(type(each) in (Tensor, nn.Parameter) for each in tensors)
        and all(each.is_cpu and each.dtype == x.dtype and each.layout == torch.strided for each in tensors)
        and not (x.is_nested or torch.is_autocast_enabled("cpu"))
        and not (torch.is_grad_enabled() and any(each.requires_grad for each in tensors))
        and x.dtype in _FLOATS
        and x.numel() > 0
        and x.shape[-1:] == weight.shape[1:]
    )
    return linear(x, weight, bias) if is_plain else nn.functional.linear(x, weight, bias)


def replace_linear_layers(model: nn.Module) -> None:
    """Their class stays, since tools such as quantisers look for it."""
    for module in model.modules():
        if type(module) is nn.Linear:
            vars(module).setdefault("forward", partial(_forward, module))


def restore_linear_layer(module: nn.Module) -> None:
    if getattr(vars(module).get("forward"), "func", None) is _forward:
        del vars(module)["forward"]
