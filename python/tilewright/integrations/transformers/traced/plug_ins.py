"""Our functions for transformers' interfaces of masks, attention and experts. They run only in a trace.

There a batch has one token in each row, and the cache says which request each is from.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.activations import SiLUActivation
from transformers.integrations import moe

from tilewright.integrations.transformers.traced.cache import current_cache
from tilewright.models.traced import plug_ins
from tilewright.torch.aten.tensors import need

NAME = "tilewright"

# They reach the attention function, and mean nothing to it. The mask has the window.
_IGNORED = ("position_ids", "token_type_ids", "use_cache", "sliding_window", "return_dict", "logits_to_keep")


def _mask(mask_function: Callable[..., Tensor], local_size: int | None = None, **options: Any) -> Tensor:
    # `use_vmap` marks a mask of the model's own.
    is_causal = not options.get("use_vmap") and _is_causal(mask_function, local_size)
    shape = options["batch_size"], 1, options["q_length"], options["kv_length"]
    mask: Tensor = plug_ins.mask(current_cache.get().like, shape, options["dtype"], is_causal, local_size)
    return mask


def _is_causal(mask_function: Callable[..., Tensor], window: int | None) -> bool:
    """Tells transformers' masks apart by what they give."""
    with _disable_current_modes():
        around = torch.tensor([0, 1, 2, 3, 2**20]) * (window or 2)
        key = (around[:, None] + torch.arange(3)).flatten()
        query, zero = key[:, None], torch.tensor(0)
        expected = (key <= query) & (key > query - (window or 2**40))
        try:
            return torch.equal(mask_function(zero, zero, query, key), expected)
        except Exception:  # it reads a tensor of the call
            return False


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: object = None,
    **options: Any,
) -> tuple[Tensor, None]:
    need(isinstance(attention_mask, Tensor), "its mask is neither causal nor a sliding window")
    need(not options.pop("dropout", 0), "it has dropout: call eval()")
    need(query.shape[2] == 1, "it has several queries for a token")
    cache = current_cache.get()
    is_causal = options.pop("is_causal", None)
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    need(is_causal or cache.is_eager, "its attention is not causal")  # which only eager attention ignores
    scale, cap = (options.pop(name, None) for name in ("scaling", "softcap"))
    sinks = options.pop("s_aux", None)
    for name, option in options.items():
        need(
            name in _IGNORED or option is None or option is False or option is cache,
            f"its attention takes {name}",
        )
    out = plug_ins.attend(query[:, :, 0], key, value, attention_mask, scale, cap or None, sinks)
    return out[:, None], None


def _experts(experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    need(not experts._is_expert_parallel, "its experts are on many ranks")

    x, ids, weights = hidden_states, top_k_index, top_k_weights

    def matrices(name: str) -> Tensor:
        stored: Tensor = getattr(experts, name)
        return stored.mT if experts.is_transposed else stored

    def project(x: Tensor, name: str) -> Tensor:
        y: Tensor = plug_ins.expert_linear(x, matrices(name), ids)
        return y + getattr(experts, f"{name}_bias")[ids] if experts.has_bias else y

    is_usual = experts.has_gate and getattr(experts._apply_gate, "__func__", None) is moe._default_apply_gate
    has_norm = getattr(experts, "has_post_expert_norm", False)
    has_extras = experts.has_bias or has_norm
    if is_usual and not has_extras and type(experts.act_fn) in (SiLUActivation, nn.SiLU):
        mixed: Tensor = plug_ins.moe(x, matrices("gate_up_proj"), matrices("down_proj"), ids, weights)
        return mixed
    up = project(x[:, None], "gate_up_proj" if experts.has_gate else "up_proj").flatten(0, 1)
    inner = experts._apply_gate(up) if experts.has_gate else experts.act_fn(up)
    out = project(inner.unflatten(0, ids.shape), "down_proj")
    if has_norm:  # older releases have one for all experts
        norm = getattr(experts, "_apply_post_expert_norm", lambda x, _: experts.post_expert_norm(x))
        out = norm(out.flatten(0, 1), ids.flatten()).unflatten(0, ids.shape)
    return (out * weights[..., None]).sum(1).to(x.dtype)


AttentionMaskInterface.register(NAME, _mask)
AttentionInterface.register(NAME, _attention)
moe.ExpertsInterface.register(NAME, _experts)
