"""A mixture of bfloat16 experts, with tokens routed at random."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.bench.workloads.reference import wide
from tilewright.bench.workloads.workload import (
    EAGER,
    Array,
    Form,
    Workload,
    normal,
    relative_error,
    repeating,
    rounding,
)


def _loop_over_experts(torch: ModuleType) -> Callable[..., object]:
    """It sorts and gathers once, and visits only the experts that have tokens."""
    linear, silu = torch.nn.functional.linear, torch.nn.functional.silu

    def run(x: Any, gate_up: Any, down: Any, ids: Any, weights: Any) -> object:
        sorted_ids, order = ids.flatten().sort()
        used, counts = sorted_ids.unique_consecutive(return_counts=True)
        groups, outputs = x.index_select(0, order // ids.shape[1]).split(counts.tolist()), []
        for e, rows in zip(used.tolist(), groups, strict=True):
            gate, up = linear(rows, gate_up[e]).chunk(2, 1)
            outputs.append(linear(silu(gate) * up, down[e]))
        terms = torch.cat(outputs).index_select(0, order.argsort()).view(*ids.shape, -1)
        return terms.mul_(weights.to(x.dtype)[..., None]).sum(1)

    return run


def workload(
    tokens: int, *, experts: int, top: int, hidden: int, inner: int, check_every: int = 1
) -> Workload:
    """Only one token in `check_every` is compared with the reference."""
    x, rng = normal(0, (tokens, hidden), "bfloat16"), np.random.default_rng(1)
    gate_up = repeating(2, (experts, 2 * inner, hidden), "bfloat16", hidden**-0.5)
    down = repeating(3, (experts, hidden, inner), "bfloat16", inner**-0.5)
    weights = rng.dirichlet(np.full(top, 4), tokens).astype(np.float32)
    # Calls that need few experts take turns with sets of them that have none in common.
    routes = [
        np.array([rng.choice(own, top, replace=False) for _ in range(tokens)], np.int32)
        for own in np.array_split(rng.permutation(experts), max(experts // (tokens * top), 1))
    ]

    @functools.cache
    def expected(turn: int) -> Array:
        rows, ids, shares = wide(x[::check_every]), routes[turn][::check_every], weights[::check_every]
        out = np.zeros_like(rows)
        for (t, j), e in np.ndenumerate(ids):
            gate, up = np.split(wide(gate_up[e]) @ rows[t], 2)
            out[t] += shares[t, j] * (wide(down[e]) @ (gate / (1 + np.exp(-gate)) * up))
        return out

    used, parameters = sum(len(np.unique(ids)) for ids in routes) / len(routes), 3 * hidden * inner
    rotation = [(x, gate_up, down, ids, weights) for ids in routes]
    return Workload(
        kernel=ops.moe,
        forms=[Form(_loop_over_experts, peers=(EAGER,), weights=(1, 2))],
        arguments=rotation[0],
        error=lambda out, call=0: relative_error(out[::check_every], expected(call % len(routes))),
        tolerance=2 * rounding("bfloat16"),  # the activations are rounded too
        peer_tolerance=6 * rounding("bfloat16"),
        work={"bfloat16": 2 * tokens * top * parameters, "memory": used * parameters * down.itemsize},
        rotation=rotation,
    )
