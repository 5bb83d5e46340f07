"""A function of the language, called from PyTorch code that is being traced."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from tilewright.models.traced import plug_ins
from tilewright.torch.aten.context import Context, Value
from tilewright.torch.aten.graph import Kind, Node, named
from tilewright.torch.aten.tensors import need, shape_of


@dataclass(frozen=True)
class Pool:
    """An argument that becomes the program's input of this name: [slots or pages, *shape]."""

    name: str
    shape: tuple[int, ...]
    has_slots: bool


@dataclass(frozen=True)
class _Tensor:
    number: int


def call(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    like: Sequence[Tensor],
    tokens: Tensor,
) -> list[Tensor]:
    """Fake results, with the shapes and types of `like`. Those and `tokens` have a row for each token.

    The cache of traces keeps the function and the plain arguments, so they must suit pickle.
    """
    tensors = [tokens]

    def marked(x: object) -> object:
        if not isinstance(x, Tensor):
            return x
        tensors.append(x)
        return _Tensor(len(tensors) - 1)

    results = [(shape_of(x)[1:], x.dtype) for x in like]
    is_static = all(isinstance(size, int) for shape, _ in results for size in shape)
    has_rows = all(shape_of(x)[:1] == shape_of(tokens)[:1] for x in like)
    need(is_static and has_rows, "a replacement's result must have one row of a fixed shape for each token")
    recipe = pickle.dumps((results, tree_map(marked, ((function, *args), kwargs))))
    made: list[Tensor] = language_call(tensors, recipe.hex())
    return made


def _fakes(tensors: list[Tensor], recipe: str) -> list[Tensor]:
    results, _ = pickle.loads(bytes.fromhex(recipe))
    return [torch.empty(tensors[0].shape[0], *shape, dtype=dtype, device="cpu") for shape, dtype in results]


@plug_ins.operator("Tensor[] tensors, str recipe", _fakes, returns="Tensor[]")
def language_call(cx: Context, tensors: list[Value], recipe: str) -> list[Value]:
    def given(x: object) -> object:
        if isinstance(x, Pool):
            first = "slots" if x.has_slots else "pages"
            return named(x.name, Node(Kind.PARAMETER, "Tensor", first, *map(str, x.shape)))
        return tensors[x.number].rounded() if isinstance(x, _Tensor) else x

    args, kwargs = tree_map(given, pickle.loads(bytes.fromhex(recipe))[1])
    made = Node(Kind.LIBRARY, "pooled.call", *args, **kwargs)
    nodes = [made[number] for number in range(len(cx.results))] if cx.results[1:] else [made]
    return [
        Value(cx.reshape(node.astype(x.dtype), shape_of(x)), shape_of(x), x.dtype)
        for node, x in zip(nodes, cx.results, strict=True)
    ]
