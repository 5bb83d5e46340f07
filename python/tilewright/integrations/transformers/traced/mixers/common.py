"""What several families' tables share."""

from typing import Any

import torch
from torch import Tensor, nn

from tilewright import ops
from tilewright.integrations.transformers.replacing import replaces
from tilewright.integrations.transformers.traced.cache import COMPRESSION_MASK
from tilewright.integrations.transformers.traced.kept import Entries, Tail
from tilewright.integrations.transformers.traced.mixing import Mixing
from tilewright.ops import pooled
from tilewright.torch.aten.tensors import need


def path(model: str, name: str) -> str:
    return f"transformers.models.{model}.modeling_{model}.{name}"


def stock(module: nn.Module, kind: str) -> Any:
    """A module whose work a replacement does itself, and which must therefore be the usual one."""
    is_usual = type(module).__name__.endswith(kind) and not type(module).__module__.startswith("peft.")
    need(is_usual, f"it has a {type(module).__name__} in place of a plain {kind}")
    return module


@replaces("transformers.masking_utils.create_compression_mask")
def _compression_mask(step: Mixing, *args: Any, **kwargs: Any) -> object:
    return COMPRESSION_MASK


def compress(
    step: Mixing, layer: int, part: str, kv: Tensor, gate: Tensor, bias: Tensor, overlap: bool = False
) -> Tensor:
    """From [batch, 1, C], the entry that each token completes."""
    ratio, channels = bias.shape
    tails = Tail(layer, (ratio * (1 + overlap), 2 * channels), kv.dtype, part, ratio)
    like = kv[..., : channels // (1 + overlap)]
    return step.mix(pooled.compress, tails, kv[:, 0], gate[:, 0], bias, overlap, like=like)


def select(
    step: Mixing, layer: int, keys: Tensor, ratio: int, q: Tensor, weights: Tensor, topk: int
) -> Tensor:
    """[batch, topk]: the best entries for q [batch, 1, H, D], among the indexer's so far and `keys`."""
    pool, like = Entries.like(keys, layer, "indexer", ratio), q.new_empty(q.shape[0], topk, dtype=torch.int32)
    return step.mix(pooled.select, pool, keys[:, 0], ratio, q[:, 0], weights[:, 0], topk, like=like)


@replaces(path("deepseek_v4", "DeepseekV4HyperConnection"), path("glm5_next", "Glm5NextTextHyperConnection"))
def _hyper_connection(step: Mixing, module: Any, hidden_streams: Tensor) -> tuple[Tensor, ...]:
    norm = stock(module.input_norm, "UnweightedRMSNorm")
    options = {"rounds": module.hc_sinkhorn_iters, "eps": module.hc_eps, "norm_eps": norm.variance_epsilon}
    rows, _, n, _ = hidden_streams.shape
    like = [hidden_streams[:, :, 0], torch.empty(rows, 1, n), torch.empty(rows, 1, n, n)]
    weights = module.fn, module.base, module.scale
    x, post, mix = step.call(ops.hyper_connection, hidden_streams[:, 0], *weights, like=like, **options)
    return post, mix, x
