"""GLM-5.3's latent attention, to the groups of tokens that its indexer picks."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from tilewright.integrations.transformers.replacing import replaces
from tilewright.integrations.transformers.traced.kept import KeysAndValues
from tilewright.integrations.transformers.traced.mixers.common import compress, path, select, stock
from tilewright.integrations.transformers.traced.mixing import Mixing
from tilewright.ops import pooled
from tilewright.torch.aten.tensors import need


@replaces(path("glm5_next", "Glm5NextTextIndexer"))
def _indexer(step: Mixing, module: Any, hidden_states: Tensor, q_resid: Tensor, **_: Any) -> Tensor:
    """[batch, keys]: the tokens of the group that is not yet complete, and those of the best groups."""
    x, layer, ratio = hidden_states, module.layer_idx, module.index_kpool
    k, gate = module.k_norm(module.wk(x)), linear(x, module.index_kpool_compress_gate)
    keys = compress(step, layer, "indexer", k, gate, module.index_kpool_compress_ape)
    q = module.wq_b(q_resid).unflatten(2, (module.n_heads, -1))
    weights = module.weights_proj(x.to(module.weights_proj.weight.dtype)).float()
    weights = weights * (module.n_heads**-0.5 * module.softmax_scale)
    groups = select(step, layer, keys, ratio, q, weights, module.index_topk // ratio)
    indices: Tensor = (groups[..., None] * ratio + torch.arange(ratio)).flatten(1).clamp_min(-1)
    if module.index_kpool_always_select_tail and ratio > 1:
        tail = (step.places + 1) // ratio * ratio + torch.arange(ratio - 1)
        indices = torch.cat([torch.where(tail <= step.places, tail, -1), indices], dim=1)
    return indices


@replaces(path("glm5_next", "Glm5NextTextAttention"))
def _attention(
    step: Mixing, module: Any, hidden_states: Tensor, prev_topk_indices: Tensor | None = None, **_: Any
) -> tuple[Tensor, None, Tensor | None]:
    need(module.qk_rope_head_dim == 0, "its sparse attention has rotated channels")
    x, heads, indices = hidden_states, module.num_heads, prev_topk_indices
    latent, rows = (
        module.q_a_layernorm(module.q_a_proj(x)),
        module.kv_a_layernorm(module.kv_a_proj_with_mqa(x)),
    )
    if module.indexer is not None:
        indices = module.indexer(hidden_states=x, q_resid=latent)
    up = stock(module.kv_b_proj, "Linear").weight.unflatten(0, (heads, -1))
    for_keys, for_values = up.split([module.qk_nope_head_dim, module.v_head_dim], dim=1)
    q = torch.einsum("thn,hnc->thc", module.q_b_proj(latent)[:, 0].unflatten(1, (heads, -1)), for_keys)
    pool = KeysAndValues(module.layer_idx, (1, rows.shape[2]), (1, 0), (rows.dtype,) * 2, is_latent=True)
    u = step.mix(pooled.attend_to_chosen, pool, rows[:, 0], q, indices, module.scaling, like=q)
    out = torch.einsum("thc,hvc->thv", u, for_values).flatten(1)[:, None]
    return module.o_proj(out), None, indices if module.next_skip_topk else None
