"""FlexAttention, as operations on whole tensors.

In Dynamo's graph it is one operator, which holds a score function and a mask function of scalars. `vmap` maps
those over every batch, head, query and key, as it does in eager PyTorch. So AOTAutograd traces them to plain
ATen operators, with PyTorch's types, and the usual rules translate them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.flex_attention import flex_attention
from torch.fx import GraphModule, Node

from tilewright.torch.compiler.flex import products
from tilewright.torch.compiler.flex.blocks import with_block_lists
from tilewright.torch.compiler.flex.mapping import NotBatchedError, everywhere
from tilewright.torch.compiler.layouts import stride_order

_MARK = "tilewright_flex_attention"


def expand_flex_attention(module: GraphModule) -> None:
    """Changes Dynamo's graph, and the graphs inside it, in place."""
    for part in module.modules():
        if not isinstance(part, GraphModule):
            continue
        for node in part.graph.find_nodes(op="call_function", target=flex_attention):
            with part.graph.inserting_before(node):
                order = stride_order(node.meta["example_value"][0])
                call = part.graph.call_function(_attention, (order, *node.args), node.kwargs)
            # The operations that are traced from a node inherit its "custom".
            call.meta = node.meta | {"custom": node.meta.get("custom", {}) | {_MARK: True}}
            node.replace_all_uses_with(call)
            part.graph.erase_node(node)
            part.recompile()


def is_inside_attention(node: Node) -> bool:
    """Whether a kernel that ended at this ATen operation might have to store every score."""
    return _MARK in node.meta.get("custom", {}) and node.target is not products.attend


def _autocast(x: Tensor) -> Tensor:
    is_cast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype(x.device.type)) if is_cast else x


def _attention(
    order: Sequence[int],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: Sequence[Any],
    scale: float,
    options: dict[str, Any],
    score_captured: tuple[Any, ...] = (),
    mask_captured: tuple[Any, ...] = (),
) -> Any:
    """The operator's results: the output, with its axes in this order in memory, and two statistics."""
    mask_mod, mask_captured = with_block_lists(block_mask, mask_captured, q, k)

    def left_to_pytorch() -> Any:
        mask = *block_mask[:-1], mask_mod
        return flex_attention(q, k, v, score_mod, mask, scale, options, score_captured, mask_captured)

    requires_grad = any(isinstance(x, Tensor) and x.requires_grad for x in (q, k, v, *score_captured))
    if q.device.type != "cpu" or (requires_grad and torch.is_grad_enabled()):
        return left_to_pytorch()
    q, k, v = map(_autocast, (q, k, v))
    (batch, heads, queries, _), (groups, keys) = q.shape, k.shape[1:3]
    if heads == groups:
        grouped, shared_k, shared_v = q, k, v
    else:
        grouped = torch.unflatten(q, 1, (groups, heads // groups))
        shared_k, shared_v = k[:, :, None], v[:, :, None]
    shape = *grouped.shape[:-1], keys
    with torch.autocast("cpu", enabled=False):
        try:
            keep = everywhere(mask_mod, shape, mask_captured)
            raw = products.scores(grouped, shared_k) * scale
            modified = everywhere(score_mod, shape, score_captured, raw)
        except NotBatchedError:
            return left_to_pytorch()
        scores = torch.where(keep, modified.to(raw.dtype), -math.inf)
        unit = 1 if options.get("BACKEND") == "FLASH" else math.log(2)  # which the caller multiplies by
        lse, peak = ((x / unit).view(batch, heads, queries) for x in (scores.logsumexp(-1), scores.amax(-1)))
        out = products.attend(scores, shared_v.to(q.dtype)).view(batch, heads, queries, v.shape[-1])
    return out.permute(*order).contiguous().permute(*map(order.index, range(4))), lse, peak
