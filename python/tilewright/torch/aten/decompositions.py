"""Operators that are said in terms of others, which have rules."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.nn import functional

from tilewright.torch.aten.tensors import computed_in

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


def _max_pool1d(x: Tensor, window: Sequence[int], *options: Any) -> Tensor:
    """PyTorch's own would pin a dynamic length."""
    stride, padding, dilation, ceil_mode = options + ([], [0], [1], False)[len(options) :]
    sizes = [1, *window], [1, *(stride or window)], [0, *padding], [1, *dilation]
    return torch.max_pool2d(x.unsqueeze(-2), *sizes, ceil_mode).squeeze(-2)


def _add_matmul(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """For factors that may be 0, with which a term is left out, NaN and all."""

    def term(x: Tensor, factor: float) -> Tensor:
        return torch.where(torch.full((), factor, dtype=computed_in(x.dtype)) == 0, 0, x * factor)

    return term(a @ b, alpha) + term(bias, beta)


def _distances(a: Tensor, b: Tensor, p: float = 2.0, _compute_mode: int | None = None) -> Tensor:
    """From differences: PyTorch's short cut through a matmul loses digits between points that are close."""
    distances: Tensor = torch.linalg.vector_norm(a[..., :, None, :] - b[..., None, :, :], p, dim=-1)
    return distances


def _eye(
    rows: int, columns: int | None = None, *, dtype: torch.dtype | None = None, **_options: object
) -> Tensor:
    is_diagonal = torch.arange(rows)[:, None] == torch.arange(rows if columns is None else columns)
    return is_diagonal.to(dtype or torch.get_default_dtype())


def _one_hot(indices: Tensor, classes: int = -1) -> Tensor:
    """Through a gather, so that an index that is no class is an error."""
    every = torch.arange(int(indices.max()) + 1 if classes < 0 else classes)
    return (functional.embedding(indices, every[:, None]) == every).long()


def _rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: Any = None
) -> Tensor:
    return _normalised(input, len(normalized_shape), weight, None, eps, centre=False)


def _layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: Any = None,
) -> Tensor:
    return _normalised(input, len(normalized_shape), weight, bias, eps, centre=True)


def _normalised(
    x: Tensor, rank: int, weight: Tensor | None, bias: Tensor | None, eps: Any, centre: bool
) -> Tensor:
    axes, y = list(range(-rank, 0)), x.to(computed_in(x.dtype))
    if centre:  # by the rule whose mean of a constant row is exact
        y = y - torch.var_mean(y, axes, correction=0, keepdim=True)[1]
    y = y * torch.rsqrt((y * y).mean(axes, keepdim=True) + eps)
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).to(x.dtype)


_aten = torch.ops.aten
DECOMPOSITIONS: dict[Any, Any] = {
    **get_decompositions([getattr(_aten, name) for name in _PYTORCHS.split() if hasattr(_aten, name)]),
    _aten._native_multi_head_attention.default: _multi_head_attention,
    _aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
# For a kernel that has no PyTorch to fall back on. The back end leaves these operators whole.
LAST_RESORTS: dict[Any, Any] = {
    **get_decompositions([_aten.index_fill, _aten.linspace]),
    _aten.addmm.default: _add_matmul,
    _aten.baddbmm.default: _add_matmul,
    _aten.cdist.default: _distances,
    _aten.eye.default: _eye,
    _aten.eye.m: _eye,
    _aten.max_pool1d.default: _max_pool1d,
    _aten.one_hot.default: _one_hot,
}
# These take `eps` as a C++ double, so a kernel could not have it as a parameter.
FOR_SYMBOLIC_FLOATS: dict[Any, Any] = {functional.rms_norm: _rms_norm, functional.layer_norm: _layer_norm}
