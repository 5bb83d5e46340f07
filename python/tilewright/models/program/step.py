"""The kernel. Equal layers are compiled once, and it serves every batch."""

from typing import Annotated, cast

import tilewright as tw
from tilewright import Tensor, ops
from tilewright.formats import Weight
from tilewright.models.program import mixers
from tilewright.models.program.memory import Pages, States
from tilewright.models.program.weights import Delta, Latent, Layer, Matrix, Mlp, Moe, Norm, values_of
from tilewright.ops import steps


@tw.jit(dynamic="t kept pages b b1 width slots pieces pieces1 runs")
def step(
    tokens: Annotated[Tensor, "t ..."],
    positions: Annotated[Tensor, "t"],
    layers: list[Layer],
    memories: list[Pages | States],
    *,
    embedding: Tensor | Weight | None = None,
    norm: Norm | None = None,
    head: Matrix | None = None,
    kept: Annotated[Tensor, "kept"] | None = None,
) -> Tensor:
    """From packed tokens, which are ids if there is an `embedding`, through as much as is given.

    The logits are those of the `kept` tokens. The residual stream is float32 between the layers.
    """
    if isinstance(embedding, Weight):
        x: Tensor = embedding.take(tokens, memories[0].rows.dtype)
    else:
        x = tokens if embedding is None else embedding[tokens]
    x, selection = x.astype(tw.float64 if x.dtype == tw.float64 else tw.float32), None
    for number, (weights, memory) in enumerate(zip(layers, memories, strict=True)):
        is_lent = any(_borrows(later.mixer) for later in layers[number + 1 : number + 2])
        x, selection = _layer(x, positions, weights, memory, selection, is_lent)
    if norm is None:
        return x
    x = norm.of(x if kept is None else x[kept], memories[0].rows.dtype)
    return x if head is None else head.times(x)


def _borrows(mixer: Latent | Delta) -> bool:
    return isinstance(mixer, Latent) and mixer.is_sparse and mixer.indexer is None


@tw.jit
def _layer(
    x: Tensor, positions: Tensor, w: Layer, memory: Pages | States, selection: Tensor | None, is_lent: bool
) -> tuple[Tensor, Tensor | None]:
    dtype = memory.rows.dtype
    normed = w.mixer_norm.of(x, dtype)
    if isinstance(w.mixer, Delta):
        mixed = mixers.delta(normed, w.mixer, cast(States, memory))
    else:
        mixed, selection = mixers.latent(normed, positions, w.mixer, cast(Pages, memory), selection, is_lent)
    x = x + mixed
    normed = w.mlp_norm.of(x, dtype)
    return x + (_moe(normed, w.mlp) if isinstance(w.mlp, Moe) else _mlp(normed, w.mlp)), selection


def _mlp(x: Tensor, w: Mlp) -> Tensor:
    return w.down.times(steps.activate(w.gate.times(x), w.up.times(x), w.limit))


def _moe(x: Tensor, w: Moe) -> Tensor:
    ids, weights = ops.moe_route(x.astype(tw.float32) @ values_of(w.router).T, w.bias, **w.routing)
    routed: Tensor = ops.moe(x, *w.stacks, ids, weights, limit=w.limit)
    return routed + _mlp(x, w.shared)
