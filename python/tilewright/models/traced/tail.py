"""What follows a step's last mixer works on each token alone, so only the tokens that are kept need it."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.fx.node import map_arg

from tilewright.models.traced import calls, plug_ins
from tilewright.models.traced.tracing import Tracing, failures, is_number, name_of
from tilewright.torch.aten.tensors import Size, Unsupported, fake, shape_of, size_of

_MIXERS = plug_ins.store, plug_ins.attention, plug_ins.latent_attention, calls.language_call


def keep_rows_early(tracing: Tracing, module: fx.GraphModule, rows: Size, kept: fx.Node) -> None:
    """Moves the choice of the `kept` rows back, to just after the last operators that mix tokens."""
    choices = [node for node in kept.users if node.target is torch.ops.aten.index_select.default]
    tail = _tail(module.graph, rows, choices)
    if not tail or not all(choice.args[0] in tail for choice in choices):
        return
    inputs = _inputs(tail)
    chosen = [x for x in inputs if _has(x, rows)]
    last = max(choices)
    if not all(user > last for choice in choices for user in choice.users):
        return
    replay = partial(_replay, tail, inputs, chosen, rows, [choice.args[0] for choice in choices])
    # A view may not suit the strides of the chosen rows. Then all rows go on to the end, as they did.
    with suppress(Unsupported), failures(), tracing.without_guards():
        for choice, result in zip(choices, tracing.insert(last, replay, kept, *inputs), strict=True):
            choice.replace_all_uses_with(result)
    module.graph.eliminate_dead_code()


def _tail(graph: fx.Graph, rows: Size, choices: list[fx.Node]) -> list[fx.Node]:
    """The operators whose results reach only the choices, and whose other operands can be chosen from."""
    fixed = {node for node in graph.nodes if node.op != "call_function" or node.target in _MIXERS}
    numbers = _row_numbers(graph, rows)
    while True:
        tail = set[fx.Node]()
        for node in reversed(graph.nodes):
            is_only_chosen = all(user in tail or user in choices or is_number(user) for user in node.users)
            if node not in fixed and not is_number(node) and _has(node, rows) and is_only_chosen:
                tail.add(node)
        awkward = [
            x for x in _inputs(list(tail)) if x in numbers or (_has(x, rows) and not _has_rows_first(x, rows))
        ]
        if not awkward:
            return sorted(tail)
        fixed.update(user for x in awkward for user in x.users)


def _row_numbers(graph: fx.Graph, rows: Size) -> set[fx.Node]:
    """Integers that may index the rows. Chosen from, they would still index all of them."""
    found = set[fx.Node]()
    for node in graph.nodes:
        counts = name_of(node) == "arange" and _has(node, rows)
        is_float = isinstance(x := node.meta.get("val"), Tensor) and x.is_floating_point()
        if not is_float and (counts or found.intersection(node.all_input_nodes)):
            found.add(node)
    return found


def _inputs(tail: list[fx.Node]) -> list[fx.Node]:
    operands = {x for node in tail for x in node.all_input_nodes if not is_number(x)}
    return sorted(operands.difference(tail))


def _has(node: fx.Node, rows: Size) -> bool:
    return rows in free_symbols(fake(node))


def _has_rows_first(node: fx.Node, rows: Size) -> bool:
    shape = shape_of(x) if isinstance(x := fake(node), Tensor) else ()
    return shape[:1] == (rows,) and all(isinstance(size, int) for size in shape[1:])


def _replay(
    tail: list[fx.Node],
    inputs: list[fx.Node],
    chosen: list[fx.Node],
    rows: Size,
    results: list[Any],
    kept: Tensor,
    *given: Tensor,
) -> list[Tensor]:
    values = {x: v.index_select(0, kept) if x in chosen else v for x, v in zip(inputs, given, strict=True)}

    def value(node: Any) -> Any:
        if node not in values:
            if is_number(node) and size_of(fake(node)) == rows:
                return kept.shape[0]
            if node not in members and not is_number(node):
                raise Unsupported("it takes a size from a tensor that has all the rows")
            args, kwargs = map_arg((node.args, node.kwargs), value)
            values[node] = node.target(*args, **kwargs)
        return values[node]

    members = set(tail)
    for node in tail:
        value(node)
    return [values[x] for x in results]
