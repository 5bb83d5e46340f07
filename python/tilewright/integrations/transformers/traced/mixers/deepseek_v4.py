"""DeepSeek-V4's attention. The model's own modules still project, normalise and rotate."""

from typing import Any

import torch
from torch import Tensor

from tilewright.integrations.transformers.replacing import replaces
from tilewright.integrations.transformers.traced.kept import Entries, Window
from tilewright.integrations.transformers.traced.mixers.common import compress, path, select, stock
from tilewright.integrations.transformers.traced.mixing import Mixing
from tilewright.ops import pooled


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """x is [batch, 1, heads, D]."""
    from transformers.models.deepseek_v4.modeling_deepseek_v4 import apply_rotary_pos_emb

    return apply_rotary_pos_emb(x, cos, sin, unsqueeze_dim=2)


def _entries(step: Mixing, module: Any, part: str, x: Tensor, overlap: bool) -> Tensor:
    """An entry is rotated by the position of its first token."""
    inputs = module.kv_proj(x), module.gate_proj(x), module.position_bias
    entries, ratio = (
        module.kv_norm(compress(step, module.layer_idx, part, *inputs, overlap)),
        module.compress_rate,
    )
    angles = module.rotary_emb(entries, position_ids=step.places // ratio * ratio, layer_type="compress")
    return _rotated(entries[:, :, None], *angles)[:, :, 0]


def _indices(step: Mixing, indexer: Any, x: Tensor, latent: Tensor, positions: Tensor) -> Tensor:
    keys, scorer = _entries(step, indexer, "indexer", x, overlap=True), stock(indexer.scorer, "IndexerScorer")
    q = indexer.q_b_proj(latent).unflatten(2, (indexer.num_heads, -1))
    q = _rotated(q, *indexer.rotary_emb(x, position_ids=positions, layer_type="compress"))
    weights = scorer.weights_proj(x).float() * (scorer.weights_scaling * scorer.softmax_scale)
    return select(step, indexer.layer_idx, keys, indexer.compress_rate, q, weights, indexer.index_topk)


@replaces(path("deepseek_v4", "DeepseekV4Attention"))
def _attention(
    step: Mixing, module: Any, hidden_states: Tensor, position_embeddings: Any, position_ids: Tensor, **_: Any
) -> tuple[Tensor, None]:
    x, (cos, sin) = hidden_states, position_embeddings[module.rope_layer_type]
    latent = module.q_a_norm(module.q_a_proj(x))
    q = _rotated(module.q_b_norm(module.q_b_proj(latent).unflatten(2, (module.num_heads, -1))), cos, sin)
    kv = _rotated(module.kv_norm(module.kv_proj(x))[:, :, None], cos, sin)

    compressed = None
    if module.compressor is not None:
        compressor, indices = stock(module.compressor, "Compressor"), None
        new = _entries(step, compressor, "compressor", x, bool(compressor.overlap_groups))
        if compressor.indexer is not None:
            indices = _indices(step, stock(compressor.indexer, "Indexer"), x, latent, position_ids)
        ratio = compressor.compress_rate
        compressed = Entries.like(new, module.layer_idx, "compressor", ratio), new[:, 0], ratio, indices

    recent = Window(module.layer_idx, (module.config.sliding_window, module.head_dim), kv.dtype)
    inputs = q[:, 0], kv[:, 0, 0], module.sinks, module.scaling, compressed
    out = _rotated(step.mix(pooled.attend_to_window, recent, *inputs, like=q), cos, -sin)
    grouped = module.o_a_proj(torch.unflatten(out.flatten(2), 2, (module.config.o_groups, -1)))
    return module.o_b_proj(grouped.flatten(2)), None
