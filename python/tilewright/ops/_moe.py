"""A mixture of gated feed-forward experts."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.formats import Weight
from tilewright.ops._checks import check_float, check_integer, check_items, require
from tilewright.ops._linear import Weights, activations_for, describe_weights, project, times
from tilewright.ops._precision import working_type


@tw.jit(dynamic="t")
def moe(
    x: Annotated[Tensor, "t d"],
    w_gate_up: Annotated[Tensor, "experts gate_up d"] | Weight,
    w_down: Annotated[Tensor, "experts d inner"] | Weight,
    expert_ids: Annotated[Tensor, "t k"],
    expert_weights: Annotated[Tensor, "t k"],
    *,
    limit: tw.Float | None = None,
    gate_up_scale: Tensor | None = None,
    down_scale: Tensor | None = None,
    quantize_activations: bool = True,
) -> Tensor:
    """For each token, the weighted sum of its experts' outputs.

        [gate; up] = w_gate_up[e] x[t]                                  for e = expert_ids[t, j]
        out[t]     = Σ_j expert_weights[t, j] * w_down[e] (silu(gate) * up)

    Args:
        x: [T, d].
        w_gate_up, w_down: [E, 2I, d], gate rows first, and [E, d, I]: tensors, or weights from `tw.formats`.
            An unused expert's are never read.
        expert_ids, expert_weights: [T, k], as from `moe_route`. An id of -1 adds nothing.
        limit: if positive, the activation is min(silu(gate), limit) * clip(up, -limit, limit).
        gate_up_scale, down_scale: for int8 or FP8 weights, each expert's `w_scale` of `linear`, stacked.
        quantize_activations: as for `linear`.

    Returns:
        [T, d] in the type of x.
    """
    check_float(x=x, expert_weights=expert_weights)
    check_integer(expert_ids=expert_ids)
    gate_up = describe_weights(w_gate_up, gate_up_scale, "w_gate_up", "gate_up_scale", quantize_activations)
    down = describe_weights(w_down, down_scale, "w_down", "down_scale", quantize_activations)
    experts, *_, inner = shape = down.values.shape
    require(shape[1:-1] == x.shape[1:], f"w_down must be [experts, {x.shape[1]}, inner], not {list(shape)}")
    require(
        gate_up.values.shape == (experts, 2 * inner, x.shape[1]),
        f"w_gate_up must have 2 x {inner} rows for each expert, as [{experts}, {2 * inner}, {x.shape[1]}]",
    )
    gate, up = gate_up.part(slice(None), slice(inner)), gate_up.part(slice(None), slice(inner, None))
    return mix(x, (gate, up, down), expert_ids, expert_weights, limit)


def swiglu(gate: Tensor, up: Tensor, limit: tw.Float | None) -> Tensor:
    gate = tw.silu(gate)
    if limit is not None:
        bound = limit if limit > 0 else float("inf")
        gate, up = tw.minimum(gate, bound), tw.clip(up, -bound, bound)
    return gate * up


def group_by_expert(expert_ids: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    """The checked ids as a vector, its positions grouped by expert, and where each expert's start."""
    ids = expert_ids.reshape(-1)
    check_items(ids, (ids < -1) | (ids >= experts), "expert_ids", f"there are {experts} experts")
    # Counting is nothing beside the experts' work, and unlike a binary search it has no steps to wait for.
    return ids, tw.argsort(ids), (ids < tw.arange(experts + 1, dtype=ids.dtype)[:, None]).sum(axis=1)


def mix(
    x: Tensor, w: tuple[Weights, ...], expert_ids: Tensor, expert_weights: Tensor, limit: tw.Float | None
) -> Tensor:
    gate, up, down = w
    experts, k = len(down.values), expert_ids.shape[1]
    ids, choices, starts = group_by_expert(expert_ids, experts)
    tokens = activations_for(gate, x)
    outputs = tw.empty((ids.shape[0], x.shape[1]), working_type(x))
    for e in tw.parallel(experts):
        mine = choices[starts[e] : starts[e + 1]]
        if mine.shape[0] > 0:
            rows = tokens.part(mine // max(k, 1))
            inner = swiglu(project(rows, gate.part(e)), project(rows, up.part(e)), limit)
            outputs[mine] = times(inner.astype(x.dtype), down.part(e))

    terms = outputs.reshape(*expert_ids.shape, x.shape[1]) * expert_weights[..., None]
    return terms.sum(axis=1, where=expert_ids[..., None] >= 0).astype(x.dtype)
