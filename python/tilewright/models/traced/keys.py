"""What the keys and values of a traced attention are made from.

Operators that only move items may stand between the cache and attention. A probe in which all items differ
shows where each goes.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from tilewright.models.traced import plug_ins
from tilewright.models.traced.probe import RESHAPES, Probe, upstream
from tilewright.models.traced.tracing import name_of
from tilewright.torch.aten.tensors import Size, fake, need, shape_of

OTHER_KEYS = "its attention takes other keys and values than its cache has"

_MOVES = (
    *RESHAPES,
    *("t", "transpose", "permute", "slice", "select", "split", "split_with_sizes", "getitem", "cat"),
    *("repeat", "empty", "new_empty", "slice_scatter", "copy"),
)
_ROWS, _KEYS = 2, 7


@dataclass
class Source:
    keys: Any  # a node of `cached`, as `values` is
    values: Any
    # Unless the heads are in their order: runs of them, as the first of the keys, of the values, and a count.
    runs: list[tuple[int, int, int]] | None = None
    # For a latent cache of c and r, [UK; UV]ᵀ. Each of the `heads` has keys [UK c; r] and values UV c.
    up: Any = None
    heads: int = 0


def find_source(k: Any, v: Any, transposed: bool, rows: Size, past: Size) -> Source:
    """With `transposed`, k is [rows * heads, size, keys], and otherwise [rows, heads, keys, size]."""
    if k.target is v.target is plug_ins.cached:
        return Source(k, v)
    tokens = rows * (past + 1)
    of_keys, of_values = _moved_from(k, tokens), _moved_from(v, tokens)
    need(len(of_values) == 1, OTHER_KEYS)
    [last] = of_values
    is_latent = name_of(last) == "mm" and last in of_keys
    parts = [*_moved_from(last.args[0], tokens), *of_keys - {last}] if is_latent else [*of_keys, last]
    need(len(parts) == 2 and all(part.target is plug_ins.cached for part in parts), OTHER_KEYS)

    labels: dict[fx.Node, Tensor] = {}
    probe = Probe({rows: _ROWS, past: _KEYS - 1}, labels.get)
    for node in {*parts, last}:
        first, shape = sum(x.numel() for x in labels.values()), probe.shape(node)
        labels[node] = torch.arange(first, first + math.prod(shape), dtype=torch.float64).view(shape)
    keys, values = probe(k).mT if transposed else probe(k), probe(v)
    keys, values = (x.reshape(_ROWS, -1, _KEYS, x.shape[-1]) for x in (keys, values))
    heads, (a, b) = keys.shape[1], (labels[part] for part in parts)
    need(values.shape[1] == heads, OTHER_KEYS)
    if not is_latent:
        return Source(parts[0], parts[1], _runs(_heads(keys, a), _heads(values, b), a.shape[1], b.shape[1]))

    need(a.shape[1] == b.shape[1] == 1 and fake(parts[0]).dtype == fake(parts[1]).dtype, OTHER_KEYS)
    need(all(isinstance(size, int) for size in shape_of(fake(last.args[1]))), OTHER_KEYS)
    need(torch.equal(probe(last.args[0]), a.flatten(0, 2)), OTHER_KEYS)
    both, plain = labels[last].view(_ROWS, _KEYS, heads, -1).transpose(1, 2), keys.shape[3] - b.shape[3]
    expanded = torch.cat([both[..., :plain], b.expand(-1, heads, -1, -1)], dim=-1)
    need(torch.equal(keys, expanded) and torch.equal(values, both[..., plain:]), OTHER_KEYS)
    return Source(parts[0], parts[1], up=last.args[1], heads=heads)


def _moved_from(node: fx.Node, tokens: Size) -> set[Any]:
    """What it has its items from. Each step has every token, so one probe stands for all lengths."""
    steps, sources = upstream([node], _MOVES)
    exact = {torch.float32, torch.float64} | {fake(source).dtype for source in sources}
    for x in tree_leaves([fake(step) for step in steps]):
        need((math.prod(shape_of(x)) / tokens).cancel().is_Integer and x.dtype in exact, OTHER_KEYS)
    return sources


def _heads(x: Tensor, cached: Tensor) -> list[int]:
    """Which of the cached heads each of x's is."""
    heads = (x[0, :, 0, 0, None] == cached[0, :, 0, 0]).long().argmax(dim=1)
    need(torch.equal(x, cached[:, heads]), OTHER_KEYS)
    return heads.tolist()


def _runs(keys: list[int], values: list[int], groups: int, others: int) -> list[tuple[int, int, int]] | None:
    if groups == others and keys == values == sorted(list(range(groups)) * (len(keys) // groups)):
        return None
    runs: list[tuple[int, int, int]] = []
    for k, v in zip(keys, values, strict=True):
        count = runs[-1][2] if runs else 0
        if runs and runs[-1] == (k - count, v - count, count):
            runs[-1] = k - count, v - count, count + 1
        else:
            runs.append((k, v, 1))
    return runs
