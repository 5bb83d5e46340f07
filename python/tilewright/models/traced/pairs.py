"""Complex numbers, in which some models write RoPE, as pairs of real ones along a last axis."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from tilewright.models.traced.tracing import Tracing, name_of
from tilewright.torch.aten.tensors import fake, need


def make_real(tracing: Tracing, module: fx.GraphModule) -> None:
    pairs: dict[fx.Node, fx.Node] = {}
    for node in list(module.graph.nodes):
        if name_of(node) == "view_as_real" and node.args[0] in pairs:
            node.replace_all_uses_with(pairs[node.args[0]])
        elif node.op == "call_function" and isinstance(fake(node), Tensor) and fake(node).is_complex():
            pairs[node] = _pair(tracing, node, pairs)
    if pairs:
        module.graph.eliminate_dead_code()


def _pair(tracing: Tracing, node: Any, pairs: dict[fx.Node, fx.Node]) -> Any:
    name, (x, *others), insert = name_of(node), node.args, partial(tracing.insert, node)
    if name == "view_as_complex":
        return insert(torch.clone, x)
    if name == "polar":
        return insert(lambda r, angle: torch.stack([r * angle.cos(), r * angle.sin()], dim=-1), x, *others)
    obstacle = f"it has {node.target} of complex numbers"
    need(isinstance(x, fx.Node) and x in pairs and fake(x).dtype == fake(node).dtype, obstacle)
    if name in ("alias", "clone", "detach", "_to_copy"):
        return pairs[x]
    if name in ("unsqueeze", "slice", "select") and others:
        return insert(node.target, pairs[x], others[0] - (others[0] < 0), *others[1:])
    need(name == "mul", obstacle)
    if isinstance(others[0], int | float):
        return insert(torch.mul, pairs[x], others[0])
    need(others[0] in pairs, obstacle)
    return insert(_times, pairs[x], pairs[others[0]])


def _times(x: Tensor, y: Tensor) -> Tensor:
    a, b, c, d = x[..., 0], x[..., 1], y[..., 0], y[..., 1]
    return torch.stack([a * c - b * d, a * d + b * c], dim=-1)
