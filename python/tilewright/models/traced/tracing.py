"""Runs PyTorch code on fake tensors, and makes all of it one program."""

import bisect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import SymInt, Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, GuardOnDataDependentSymNode, ShapeEnv
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.printers import PythonPrinter

from tilewright.models.packed import PackedTensor
from tilewright.models.traced import plug_ins
from tilewright.models.traced.program import Facts, Program
from tilewright.torch.aten.decompositions import DECOMPOSITIONS, LAST_RESORTS
from tilewright.torch.aten.graph import Graph
from tilewright.torch.aten.tensors import Unsupported, fake, need, shape_of, size_of
from tilewright.torch.aten.translate import Translator
from tilewright.torch.compiler import is_free

_aten = torch.ops.aten
_DECOMPOSITIONS = {
    **DECOMPOSITIONS,
    **{
        name: LAST_RESORTS[name]
        for name in LAST_RESORTS.keys() - {_aten.addmm.default, _aten.baddbmm.default}
    },
}
_ALONG_AN_AXIS = (
    "cumsum",
    "cumprod",
    "cummax",
    "cummin",
    "roll",
    "searchsorted",
    "_softmax",
    "_safe_softmax",
    "_log_softmax",
    "sort",
    "topk",
    "flip",
)


class Tracing:
    """One trace: its sizes, its fake tensors, and then its program."""

    def __init__(self) -> None:
        self._sizes = ShapeEnv(duck_shape=False)
        self._mode = FakeTensorMode(shape_env=self._sizes, static_shapes=True)
        self._names: dict[Any, str] = {}
        self._packed: dict[Tensor, bool] = {}  # fakes of packed tensors, and whether each is transposed

    def size(self, name: str, example: int) -> SymInt:
        """A dynamic size. What the code assumes about it goes into the program's guard."""
        example = max(example, 2)
        symbol = self._sizes.create_symbol(example, ConstantSource(name), DimDynamic.DYNAMIC)
        self._names[symbol] = name
        size = self._sizes.create_symintnode(symbol, hint=example)
        assert isinstance(size, SymInt)
        return size

    def unknown(self, below: int | None = None) -> SymInt:
        """A count that no branch may depend on."""
        count = self._sizes.create_unbacked_symint()
        torch._check(count >= 0)
        if below is not None:
            torch._check(count < below)
        return count

    def without_guards(self) -> AbstractContextManager[None]:
        """For repeating operators at another size, which must add no condition on that size."""
        return self._sizes.suppress_guards()

    def empty(self, *shape: int | SymInt, dtype: torch.dtype = torch.int64) -> Tensor:
        with self._mode:
            return torch.empty(shape, dtype=dtype, device="cpu")

    def like(self, tensor: Tensor) -> Tensor:
        with self._mode:
            made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
        if isinstance(tensor, PackedTensor):
            self._packed[made] = tensor.is_transposed
        return made

    def graph(self, function: Callable[[], Sequence[Tensor]], inputs: Mapping[str, Any]) -> fx.GraphModule:
        """What `function` does with these fake tensors and sizes, with no write in place."""
        with failures(), self._mode, enable_python_dispatcher():
            module = make_fx(lambda *_: list(function()), _DECOMPOSITIONS)(*inputs.values())
            if any(node.target._schema.is_mutable for node in _operations(module.graph)):
                module = make_fx(torch.func.functionalize(module), _DECOMPOSITIONS)(*inputs.values())
        for node, name in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True):
            node.meta["input"] = name
            if isinstance(inputs[name], Tensor) and inputs[name] in self._packed:
                node.meta["packed"] = self._packed[inputs[name]]
        for node in list(module.graph.nodes):
            if node.target is _aten.lift_fresh_copy.default:
                node.replace_all_uses_with(node.args[0])
        for node in module.graph.find_nodes(op="call_function", target=_aten.cat.default):
            node.update_arg(0, [x for x in node.args[0] if 0 not in shape_of(fake(x))] or node.args[0])
        module.graph.eliminate_dead_code()
        return module

    def insert(self, before: fx.Node, function: Callable[..., Any], *arguments: Any) -> Any:
        """Adds what `function` does to a graph. It gets fake tensors for those arguments that are nodes."""
        nodes = list(dict.fromkeys(x for x in arguments if isinstance(x, fx.Node)))

        def call(*values: Tensor) -> Any:
            return function(*fx.node.map_arg(arguments, dict(zip(nodes, values, strict=True)).__getitem__))

        with self._mode, enable_python_dispatcher(), before.graph.inserting_before(before):
            if isinstance(function, torch._ops.OpOverload):  # a trace would take ten times as long
                node = before.graph.call_function(function, arguments)
                node.meta["val"] = call(*map(fake, nodes))
                return node
            piece = make_fx(call, _DECOMPOSITIONS)(*map(fake, nodes)).graph
            given = dict(zip(piece.find_nodes(op="placeholder"), nodes, strict=True))
            return before.graph.graph_copy(piece, given)

    def constant(self, before: fx.Node, tensor: Tensor) -> fx.Node:
        name = f"constant_of_{before.name}"
        setattr(before.graph.owning_module, name, tensor)
        with before.graph.inserting_before(before):
            node = before.graph.create_node("get_attr", name)
        node.meta["val"] = self.like(tensor)
        return node

    def program(self, module: fx.GraphModule, facts: Facts) -> Program[Facts]:
        computed = {node for node in module.graph.nodes if node.op == "call_function"}
        translator, constants = Translator(computed), dict[str, Tensor]()
        for node in module.graph.nodes:
            if node.op == "output" or is_number(node):
                continue
            try:
                value = translator.value(node)
            except Unsupported as reason:
                raise Unsupported(f"it has {_name(node)}, which cannot be compiled: {reason}") from None
            if node not in computed:
                parameter = value.packed[0] if value.packed else value.node
                parameter.name = node.meta.get("input", f"constant{len(constants)}_")
            if node.op == "get_attr":
                constants[value.node.name] = operator.attrgetter(node.target)(module)
        need(not translator.context.symbols, "it depends on a size that no input has")
        results = [translator.value(node).rounded() for node in tree_leaves(module.graph.output_node().args)]
        count = sum(not is_free(node.target) for node in _operations(module.graph))
        return Program(Graph(results, translator.context.effects), constants, count, self._guard(), facts)

    def _guard(self) -> str:
        names = {symbol: type(symbol)(name, integer=True) for symbol, name in self._names.items()}
        conditions = {PythonPrinter().doprint(guard.expr.xreplace(names)) for guard in self._sizes.guards}
        return " and ".join(f"({condition})" for condition in sorted(conditions)) or "True"


def deciding_bound(failure: Unsupported, count: SymInt) -> int | None:
    """If a trace failed at a branch on this unknown count, the least that takes another way than 0 does."""
    error, symbol = failure.__cause__, size_of(count)
    if not isinstance(error, GuardOnDataDependentSymNode) or error.cond.free_symbols != {symbol}:
        return None
    condition, counts = error.cond, range(2**31)
    return bisect.bisect(counts, False, key=lambda n: condition.subs(symbol, n) != condition.subs(symbol, 0))


def check_rows_apart(module: fx.GraphModule) -> None:
    """A batch's rows stand for tokens, so no operator but attention may let one affect another."""
    for node in _operations(module.graph):
        if node.target is plug_ins.store:
            continue
        tensors = [fake(x) for x in node.all_input_nodes if isinstance(fake(x), Tensor)]
        is_reduced = any(map(_dynamic_axes, tensors)) and any(
            len(_dynamic_axes(result)) != 1 for result in tree_leaves(fake(node))
        )
        uses_count = torch.Tag.pointwise in node.target.tags and len(tensors) < len(node.all_input_nodes)
        need(
            not (is_reduced or uses_count or _runs_along_rows(node)),
            f"it has {_name(node)}, which mixes the rows of a batch",
        )


def check_no_squeeze(module: fx.GraphModule) -> None:
    """The results would have other shapes where a dynamic size is 1."""
    for node in _operations(module.graph):
        if node.target._opname == "squeeze":
            x = fake(node.args[0])
            axes = tree_leaves(node.args[1:]) or range(x.ndim)
            need(not any(axis % x.ndim in _dynamic_axes(x) for axis in axes), "it squeezes a dynamic axis")


def _runs_along_rows(node: Any) -> bool:
    if node.target._opname not in _ALONG_AN_AXIS:
        return False
    given = dict(zip((each.name for each in node.target._schema.arguments), node.args, strict=False))
    x, axes = fake(node.args[0]), tree_leaves(given.get("dims", given.get("dim", -1)))
    return any(axis % max(x.ndim, 1) in _dynamic_axes(x) for axis in axes or range(x.ndim))


def _dynamic_axes(x: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(shape_of(x)) if not isinstance(size, int)]


def _operations(graph: fx.Graph) -> Iterator[Any]:
    return (
        node for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload) and not is_number(node)
    )


def is_number(node: fx.Node) -> bool:
    return isinstance(fake(node), SymInt | torch.SymFloat | torch.SymBool | int | float)


def name_of(node: fx.Node) -> str:
    """Of its operator, without the overload."""
    return "getitem" if node.target is operator.getitem else getattr(node.target, "_opname", "")


def _name(node: fx.Node) -> str:
    return str(node.meta.get("input", node.target))


@contextmanager
def failures() -> Iterator[None]:
    """Code that fails on fake tensors runs on real ones instead, and raises there if it is at fault."""
    try:
        yield
    except (Unsupported, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise Unsupported(f"its code cannot be traced ({type(error).__name__}: {cause})") from error
