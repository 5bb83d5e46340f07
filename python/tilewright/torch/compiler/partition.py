"""Cuts an ATen graph into kernels, and leaves the rest to PyTorch."""

import functools
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.utils._python_dispatch import _get_current_dispatch_mode, _pop_mode_temporarily
from torch.utils._pytree import tree_leaves

from tilewright.torch.aten.evaluate import kernel_of
from tilewright.torch.aten.rules import FREE
from tilewright.torch.aten.tensors import example_of, fake, memory_order, size_of
from tilewright.torch.aten.translate import Translator, why_not
from tilewright.torch.compiler.errors import eager_error
from tilewright.torch.compiler.flex import is_inside_attention
from tilewright.torch.compiler.layouts import dense_strides, has_gaps, is_dense, laid_out, stride_order
from tilewright.torch.compiler.speed import why_slower

# A long run is cut where little crosses, as at a residual sum. Like layers then give the same graph,
# and share one compilation.
_ENOUGH_PRODUCTS, _ENOUGH_OPERATIONS, _MOST_OPERATIONS = 2, 64, 256
_FAR = 100  # nodes. What is needed beyond that, such as a mask, has to cross some cut anyway.
_LONGEST_CHAIN = 24  # of views and sizes, which are followed by recursion. PyTorch makes the next link.

_ATTENTIONS = ("_scaled_dot_product_flash_attention_for_cpu", "attend")
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "convolution", *_ATTENTIONS)

_kernel = functools.lru_cache(maxsize=1024)(kernel_of)


def _name(node: Node) -> str | None:
    return getattr(node.target, "_opname", None)


def _producer(node: Node) -> Node:
    source: Any = node.args[0] if node.target is operator.getitem else node
    return source if isinstance(source, Node) else node


def _is_row_major(node: Node) -> bool:
    order = memory_order(fake(node))
    return order == sorted(order)


def _is_size(node: Node) -> bool:
    return node.op == "call_function" and isinstance(fake(node), torch.SymInt) and bool(node.users)


def _links_too_far(nodes: Iterable[Node]) -> set[Node]:
    lengths: dict[Node, int] = {}
    cuts = set()
    for node in nodes:
        if _producer(node).target in FREE or _is_size(node):
            length = 1 + max((lengths.get(source, 0) for source in node.all_input_nodes), default=0)
            if length > _LONGEST_CHAIN and _producer(node) is node:
                cuts.add(node)
            else:
                lengths[node] = length
    return cuts


def _why_left(node: Node) -> str | None:
    args, kwargs = map_arg(node.args, fake), map_arg(node.kwargs, fake)
    return why_not(node) or why_slower(node) or eager_error(node.target, args, kwargs)


def _seen_with_gaps(nodes: Sequence[Node], left: Collection[Node]) -> set[Node]:
    """The operations whose results have gaps or an offset that PyTorch or the caller would see."""
    output = nodes[-1]
    returned = zip(tree_leaves(output.args), output.meta["desc"], strict=True)
    # The new value of an argument is only copied into it.
    seen = {node for node, role in returned if not isinstance(role, InputMutationAOTOutput)}
    found = set()
    for node in reversed(nodes):
        if node.op != "call_function" or _is_size(node):
            continue
        is_view = _producer(node).target in FREE or _producer(node) is not node
        if node in seen and not is_view and node not in left and has_gaps(node):
            found.add(node)
        if node in left or node in found or (is_view and node in seen):
            seen.update(node.all_input_nodes)
    return found


class Partition:
    """`module` does what the given one does, with `kernels` in place of the nodes in `compiled`."""

    def __init__(self, original: GraphModule) -> None:
        nodes = list(original.graph.nodes)
        operations = [node for node in nodes if node.op == "call_function" and _producer(node) is node]
        self.reasons = {node: reason for node in operations if (reason := _why_left(node))}
        cuts = _links_too_far(nodes)
        self.reasons |= dict.fromkeys(cuts, "it ends a long chain of views")
        self.reasons |= dict.fromkeys(_seen_with_gaps(nodes, self.reasons), "its result has gaps")
        self._sizes = set(filter(_is_size, nodes)) - cuts
        supported = {
            node for node in nodes if node.op == "call_function" and _producer(node) not in self.reasons
        }
        self._free = {node for node in supported if _producer(node).target in FREE}
        self.compiled = supported - self._free
        self.kernels: list[Callable[..., Any]] = []

        self._position = {node: number for number, node in enumerate(nodes)}
        self._symbols = {
            size_of(fake(node)): node for node in reversed(nodes) if isinstance(fake(node), torch.SymInt)
        }
        self._graph = Graph()
        self._copies: dict[Node, Node] = {}
        self._open: dict[Node, None] = {}
        for node in nodes:
            if node in self.compiled:
                self._add(node)
            elif node not in self._free and node not in self._sizes:
                self._copy(node)
        self.module = GraphModule(original, self._graph)

    def _add(self, node: Node) -> None:
        if _producer(node) is not node:
            return
        self._open.update(
            dict.fromkeys([node, *(user for user in node.users if user.target is operator.getitem)])
        )
        if is_inside_attention(node):
            return
        products = sum(_name(each) in _PRODUCTS for each in self._open)
        is_enough = products >= _ENOUGH_PRODUCTS or len(self._open) >= _ENOUGH_OPERATIONS
        if len(self._open) >= _MOST_OPERATIONS or (is_enough and self._is_narrow_at(node)):
            self._close()

    def _is_narrow_at(self, node: Node) -> bool:
        def is_needed_soon(other: Node) -> bool:
            later = [self._position[reader] for reader in self._readers(other) if reader.op != "output"]
            return bool(later) and max(later) < self._position[node] + _FAR

        if not isinstance(fake(node), torch.Tensor) or len(set(self._readers(node))) < 2:
            return False
        return (_name(node) == "add" or len(self._open) >= _ENOUGH_OPERATIONS) and not any(
            is_needed_soon(other) for other in self._open if other is not node
        )

    def _readers(self, node: Node) -> Iterable[Node]:
        """Those outside the open kernel that need its value, maybe through views or sizes."""
        for user in node.users:
            if user in self._free or user in self._sizes:
                yield from self._readers(user)
            elif user not in self._open and not (_is_size(node) and user in self.compiled):
                yield user

    def _as_used(self, node: Node) -> Node:
        """ATen flattens batches around a product, and a kernel does better to store them as they were."""
        user = next(iter(node.users))
        is_reshaped = len(node.users) == 1 and _name(user) in ("view", "_unsafe_view")
        return self._as_used(user) if is_reshaped and user in self._free and _is_row_major(node) else node

    def _copy(self, node: Node) -> Node:
        """The same value in the new graph. Views and sizes get there only if PyTorch needs them."""
        if self._waits(node):
            self._close()
        if node not in self._copies:
            self._copies[node] = self._graph.node_copy(node, self._copy)
        return self._copies[node]

    def _waits(self, node: Node) -> bool:
        """Whether the open kernel makes it, or what it is a view of."""
        is_view = node in self._free and node not in self._copies
        return node in self._open or (is_view and any(map(self._waits, node.all_input_nodes)))

    def _close(self) -> None:
        results = [self._as_used(node) for node in self._open if any(True for _ in self._readers(node))]
        translator = Translator(self._open.keys() | self._free)
        for node in self._open:
            translator.value(node)
        self._open = {}
        graph, sources = translator.finish(results)
        self._free -= set(results)
        self.kernels.append(_kernel(graph))
        arguments = [self._copy(self._symbols.get(x, x)) for x in sources if x is not None]
        call = self._graph.call_function(
            _launcher(self.kernels[-1], sources[0] is not None), tuple(arguments)
        )
        for number, node in enumerate(results):
            result = self._graph.call_function(operator.getitem, (call, number))
            self._copies[node] = self._with_strides(result, fake(node))

    def _with_strides(self, result: Node, expected: torch.Tensor) -> Node:
        shape, strides = (list(map(example_of, each)) for each in (expected.shape, expected.stride()))
        stored = memory_order(expected)
        if stored == sorted(stored) and strides == dense_strides(shape, stored):
            return result
        is_static = all(isinstance(x, int) for x in (*expected.shape, *expected.stride()))
        if is_static and is_dense(expected):
            return self._graph.call_method("as_strided_", (result, shape, strides))
        return self._graph.call_function(laid_out, (result, stored, stride_order(expected)))


def _launcher(kernel: Callable[..., Any], takes_tensors: bool) -> Callable[..., Any]:
    def fused(*arguments: object) -> Any:
        mode = _get_current_dispatch_mode()
        # PyTorch watches a graph's first call with such a mode, which needs no operator made for it.
        if mode and not mode.is_infra_mode() and mode.ignore_compile_internals():
            with _pop_mode_temporarily():
                return fused(*arguments)
        return kernel(*arguments) if takes_tensors else kernel(torch.empty(0, device="cpu"), *arguments)

    return fused
