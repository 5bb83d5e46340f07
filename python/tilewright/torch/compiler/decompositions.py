"""Operators that are said in terms of others, which have rules."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.nn import functional

from tilewright.torch.compiler.errors import eager_error

# Only those whose parts we compile. Others would stay with PyTorch, and be slower in pieces.
_PYTORCHS = """
    addcdiv addcmul addr aminmax binary_cross_entropy binary_cross_entropy_with_logits celu count_nonzero
    deg2rad eye frac glu hardshrink hardsigmoid hardswish heaviside huber_loss isneginf isposinf
    lerp log_sigmoid_forward logaddexp logit mse_loss nan_to_num nansum nll_loss_forward _prelu_kernel
    rad2deg sgn smooth_l1_loss softshrink xlogy
"""
_PADDING = 1  # the type of a mask of [batch, key]


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The fast path of nn.MultiheadAttention. Its mask hides wherever it is not 0."""
    q, k, v = (
        torch.unflatten(functional.linear(x, weight, bias), -1, (heads, width // heads)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    )
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == _PADDING else mask) != 0, -torch.inf)
    weights = scores.softmax(-1)
    out = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return out, (weights.mean(1) if average else weights) if need_weights else query.new_empty(0)


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """The fast path of nn.TransformerEncoderLayer."""

    def attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _multi_head_attention(x, x, x, width, heads, *weights, mask, False, mask_type=mask_type)[0]

    def feed(x: Tensor) -> Tensor:
        up = functional.linear(x, up_weight, up_bias)
        return functional.linear(functional.gelu(up) if use_gelu else up.relu(), down_weight, down_bias)

    for block, weight, bias in ((attend, norm_weight_1, norm_bias_1), (feed, norm_weight_2, norm_bias_2)):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), weight, bias, eps)
    return x.contiguous()


_aten = torch.ops.aten
DECOMPOSITIONS: dict[Any, Any] = {
    **get_decompositions([getattr(_aten, name) for name in _PYTORCHS.split() if hasattr(_aten, name)]),
    _aten._native_multi_head_attention.default: _multi_head_attention,
    _aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}


def _checked(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """An operator's parts may take what it refuses."""
    if eager_error(operator, args, kwargs):
        return NotImplemented
    if operator is _aten.binary_cross_entropy.default:
        for x in args[:2]:
            _aten._assert_async.msg(((x >= 0) & (x <= 1)).all(), "all elements should be between 0 and 1")
    return DECOMPOSITIONS[operator](*args, **kwargs)


CHECKED_DECOMPOSITIONS: dict[Any, Any] = {
    operator: partial(_checked, operator) for operator in DECOMPOSITIONS
}
