"""RoPE whose frequencies transformers changes when a call's positions pass a limit: dynamic, and LongRoPE."""

import copy
from functools import partial
from typing import Any

import torch
from transformers import modeling_rope_utils

from tilewright.torch.aten.tensors import need


def fix_frequencies(twin: Any, is_long: bool) -> int | None:
    """Gives a twin those for a call that passes the limit, or for one that does not. Returns the limit."""
    limits = set()
    for module in twin.modules():
        forward, kind = type(module).forward, vars(module).get("rope_type")
        is_updated = getattr(forward, "__globals__", None) is vars(modeling_rope_utils)
        if not is_updated or "forward" in vars(module) or kind not in ("dynamic", "longrope"):
            continue
        if kind == "dynamic":
            latest = module.max_seq_len_cached  # a tensor, once it has grown
            is_first = isinstance(latest, int) and latest == module.original_max_seq_len
            need(is_first and not is_long, "its dynamic RoPE is past the length that it was trained for")
            limit, frequencies = module.original_max_seq_len, module.inv_freq
        else:
            limit = module.config.rope_parameters["original_max_position_embeddings"]
            frequencies = getattr(module, "long_inv_freq", None) if is_long else module.original_inv_freq
            if frequencies is None:
                initial: Any = modeling_rope_utils.ROPE_INIT_FUNCTIONS[kind]
                frequencies = initial(module.config, seq_len=limit + 1)[0].tolist()
        module.forward = partial(_with_frequencies, module, frequencies)
        limits.add(limit)
    need(len(limits) <= 1, "its RoPE changes at several lengths")
    return min(limits, default=None)


def _with_frequencies(module: Any, frequencies: Any, *args: Any, **kwargs: Any) -> Any:
    own = copy.copy(module)
    own._buffers = module._buffers | {"inv_freq": torch.as_tensor(frequencies, dtype=module.inv_freq.dtype)}
    return type(module).forward.__wrapped__(own, *args, **kwargs)
