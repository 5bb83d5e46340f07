"""Watches PyTorch's dispatcher, and adds what it sees to a trace."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from tilewright.agent.capture.built_ins import BuiltIns
from tilewright.agent.capture.errors import Refusal, here, user_frames
from tilewright.agent.capture.symbols import Asker
from tilewright.agent.capture.trace import Statement, Trace
from tilewright.agent.capture.transcriber import CaptureContext
from tilewright.torch.aten.decompositions import DECOMPOSITIONS, FOR_SYMBOLIC_FLOATS, LAST_RESORTS
from tilewright.torch.aten.rules import FREE, RULES
from tilewright.torch.aten.tensors import Unsupported, check_tensor, fake, shape_of, size_of
from tilewright.torch.aten.translate import why_not

aten = torch.ops.aten

_DECOMPOSITIONS = DECOMPOSITIONS | LAST_RESORTS
_MOST_LITERALS = 64
_PHRASES = {"__getitem__": "indexing", "__setitem__": "an assignment", "__bool__": "a condition"}
_QUERIES = {"size", "stride", "numel", "dim", "storage_offset", "is_contiguous", "is_strides_like_format"}
_READ_DATA = {"item", "_local_scalar_dense", "is_nonzero", "equal", "allclose"}
_SIZED_BY_DATA = {"nonzero", "masked_select", "_unique2", "unique_dim", "unique_consecutive"}
_EMPTIES = {"empty", "empty_like", "new_empty"}
_MOVES = {"_to_copy", "clone", "copy", "cat", "stack", "index", "index_select", "index_put", "embedding"}
_SCATTERS = {"index_put_", "index_copy_", "index_add_", "scatter_", "scatter_add_"}
_WRITABLE_VIEWS = {"select", "slice", "split", "split_with_sizes", "unbind", "permute", "transpose", "t"}
_WRITABLE_VIEWS |= {"unsqueeze", "squeeze", "alias", "detach"}
# Where PyTorch's answer about a size decides a shape, or refuses what the language would take.
_ASKERS = dict.fromkeys(("slice", "split", "split_with_sizes", "topk"), Asker.PYTORCH) | {
    "squeeze": Asker.USER
}


def _tensors(tree: object) -> list[torch.Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _layout(x: torch.Tensor) -> list[Any]:
    return [_storage(x), x.dtype, *map(size_of, (*x.shape, *x.stride(), x.storage_offset()))]


class Calls(TorchFunctionMode):
    """Tells the user's code from PyTorch's."""

    def __init__(self, trace: Trace, built_ins: BuiltIns) -> None:
        self._trace, self._built_ins = trace, built_ins

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for frame in user_frames():
            self._built_ins.enter(frame)
        self._trace.note_names()
        name, kwargs = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__, kwargs or {}
        if any(isinstance(x, torch.SymFloat) for x in (*args, *kwargs.values())):
            func = FOR_SYMBOLIC_FLOATS.get(func, func)
        asker = Asker.SHAPE_RULE if name == "contiguous" else Asker.PYTORCH  # strides are not the meaning
        with self._trace.symbols.asked_by(asker, _PHRASES.get(name, name.strip("_"))):
            return func(*args, **kwargs)


class Recorder(TorchDispatchMode):
    """Under inference mode it sees operators such as einsum whole, and takes apart those without rules."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._trace, self._symbols = trace, trace.symbols

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func._opname, kwargs or {}
        if func.namespace == "prim" or name.removeprefix("sym_") in _QUERIES:
            return func(*args, **kwargs)
        if name == "lift_fresh":
            return self._literal(args[0])
        if name in _READ_DATA:
            self._refuse("takes a tensor's values into Python, where a trace cannot follow: use torch.where")
        is_masked = name == "index" and any(x.dtype == torch.bool for x in _tensors(args[1]))
        if is_masked or name in _SIZED_BY_DATA:
            self._refuse("has a shape that depends on data: use torch.where or masked_fill")
        for tensor in _tensors((args, kwargs)):
            self._trace.node(tensor)
        if name == "detach_" or (name == "detach" and self._symbols.operation not in ("detach", "data")):
            return args[0]  # a factory's last step, whose operand nobody else has
        if name in _EMPTIES:
            return self._empty(func, args, kwargs)
        if func in RULES:
            if (
                func not in FREE
                and name not in _MOVES
                and any(x.dtype == torch.float8_e4m3fn for x in _tensors(args))
            ):
                self._refuse("cannot be captured: convert FP8 before computing with it")
            return self._record(func, self._from_the_start(name, args), kwargs)
        if func in _DECOMPOSITIONS and not func._schema.is_mutable:
            return self._recording(_DECOMPOSITIONS[func], *args, **kwargs)
        if func._can_decompose():
            return self._recording(func.decompose, *args, **kwargs)
        if func._schema.is_mutable:
            return self._update(func, args, kwargs)
        return self._refuse(f"cannot be captured: Tilewright has nothing for {func}")

    def _refuse(self, problem: str) -> Any:
        raise Refusal(f"{self._symbols.operation} {problem}{here()}")

    def _recording(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            with self:
                return function(*args, **kwargs)
        except Unsupported as reason:
            self._refuse(f"cannot be captured: {reason}")

    def _literal(self, tensor: torch.Tensor) -> Any:
        with _disable_current_modes():
            if tensor.numel() > _MOST_LITERALS:
                self._refuse(f"makes a constant of over {_MOST_LITERALS} items: make it a parameter")
            values, shape = tensor.flatten().tolist(), tensor.shape
        with self:
            items = [torch.full((), value, dtype=tensor.dtype) for value in values]
            return torch.stack(items).view(shape) if shape else items[0]

    def _empty(self, func: Any, args: Any, kwargs: Any) -> Any:
        with self._symbols.asked_by(Asker.SHAPE_RULE):
            result = func(*args, **kwargs)
        try:
            check_tensor(result, CaptureContext.dtypes)
        except Unsupported as reason:
            self._refuse(f"cannot be captured: {reason}")
        self._trace.bind(result, self._trace.add(Statement.EMPTY, value=result))
        return result

    def _from_the_start(self, name: str, args: Any) -> Any:
        """Only a constant position counts from the end in the language."""
        if name not in ("slice", "select") or len(args) < 3:
            return args
        (x, dim), positions = args[:2], list(args[2:4])
        with self._symbols.asked_by(Asker.USER):
            for number, position in enumerate(positions):
                if isinstance(position, torch.SymInt) and position < 0:
                    positions[number] = position + x.shape[dim]
                    torch._check(positions[number] >= 0)
        return (x, dim, *positions, *args[4:])

    def _record(self, func: Any, args: Any, kwargs: Any) -> Any:
        trace, symbols = self._trace, self._symbols
        with symbols.asked_by(_ASKERS.get(func._opname, Asker.SHAPE_RULE)):
            result = func(*args, **kwargs)
        self._check_suspects(func, args, kwargs)
        positional, named = tree_map_only(torch.Tensor, trace.node, (tuple(args), kwargs))
        node = trace.add(func, positional, named, result)
        numbers = [
            size_of(x) for x in tree_leaves((args, kwargs)) if isinstance(x, torch.SymInt | torch.SymFloat)
        ]
        symbols.check_present(sympy.Tuple(*numbers))
        if reason := why_not(node, CaptureContext(symbols)):
            trace.graph.erase_node(node)
            if func in _DECOMPOSITIONS:
                return self._recording(_DECOMPOSITIONS[func], *args, **kwargs)
            if func._can_decompose():
                return self._recording(func.decompose, *args, **kwargs)
            if free := [s for s in sympy.Tuple(*numbers).free_symbols if not symbols.variables[s].is_size]:
                symbols.pin(sympy.Tuple(*free), symbols.operation)
            self._refuse(f"cannot be captured: {reason}")
        is_one = isinstance(result, torch.Tensor)
        for number, tensor in enumerate(_tensors(result)):
            own = node if is_one else trace.add(operator.getitem, (node, number), value=tensor)
            if args and isinstance(args[0], torch.Tensor) and _storage(tensor) == _storage(args[0]):
                trace.base_of[own] = trace.base(trace.node(args[0]))
            trace.bind(tensor, own)
        return result

    def _check_suspects(self, func: Any, args: Any, kwargs: Any) -> None:
        """A dynamic size has met a constant. That was no accident if the operator fails on another size."""
        symbols = self._symbols
        while symbols.suspects:
            suspect = symbols.suspects.pop()

            def resized(x: Any, suspect: Any = suspect) -> Any:
                if isinstance(x, torch.Tensor):
                    return torch.empty(list(map(resized, x.shape)), dtype=x.dtype, device="meta")
                if isinstance(x, torch.SymInt):
                    return int(symbols.at_example(x.node.expr.xreplace({suspect: 2 * suspect})))
                return x.node.hint if isinstance(x, torch.SymFloat) else x

            try:
                with _disable_current_modes():
                    func(*tree_map(resized, args), **tree_map(resized, kwargs))
            except RuntimeError:
                symbols.pin(suspect, symbols.operation)

    def _update(self, func: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        name, target = func._opname, args[0]
        functional = getattr(aten, name[:-1], None) if name.endswith("_") else None
        if functional is None or torch.Tag.inplace_view in func.tags:
            self._refuse(f"cannot be captured: use the form of {func} that gives a new tensor")
        assert functional is not None
        if name == "index_put_" and [x is not None and x.dtype for x in args[1]] == [torch.bool]:
            if args[2].dim() > 0 or any(args[3:]):
                self._refuse("to the items of a mask can only give them one number: use torch.where")
            with self:
                mask = args[1][0]
                return target.masked_fill_(
                    mask.view(*mask.shape, *[1] * (target.dim() - mask.dim())), args[2]
                )
        if name in _SCATTERS:
            self._prepare_write(target)
            result = self._recording(functional, *args, **kwargs)
            self._trace.node(result).meta["in_place"] = True
        elif name in ("zero_", "fill_", "copy_"):
            value: Any = args[1] if len(args) > 1 else 0
            is_tensor = isinstance(value, torch.Tensor)
            self._assign(
                target, value if is_tensor else self._recording(torch.full, (), value, dtype=target.dtype)
            )
        else:
            self._assign(target, self._recording(functional, *args, **kwargs), is_new=True)
        return target

    def _assign(self, target: torch.Tensor, value: torch.Tensor, is_new: bool = False) -> None:
        trace = self._trace
        node = trace.node(target)
        if _layout(target) == _layout(value):  # as at the end of `x[i] += y`
            return
        is_shared = node.op == "placeholder" or node in trace.base_of or node in trace.base_of.values()
        if is_shared or trace.iteration_of[node] is not trace.iteration:
            self._prepare_write(target)
            trace.add(Statement.STORE, (node, trace.node(value)))
            return
        # Nothing else can see the write, so the tensor may as well be a new one, which fuses better.
        if not (is_new and (value.dtype, shape_of(value)) == (target.dtype, shape_of(target))):
            value = self._recording(aten.copy.default, target, value)
        trace.bind(target, trace.node(value))

    def _prepare_write(self, target: torch.Tensor) -> None:
        trace = self._trace
        node = trace.node(target)
        base = trace.base(node)
        if fake(base).dim() == 0 and base.op != "placeholder" and base in trace.base_of.values():
            self._refuse("writes to a scalar of which there is a view")
        while node is not base:
            source: Any = node.args[0]
            view: Any = source if node.target is operator.getitem else node
            source = view.args[0]
            is_same = shape_of(fake(source)) == shape_of(fake(node)) and view.target is not Statement.CARRY
            if getattr(view.target, "_opname", None) not in _WRITABLE_VIEWS and not is_same:
                self._refuse("writes through a reshaped or expanded view: index the tensor itself")
            node = source
        trace.writes.append(base)
