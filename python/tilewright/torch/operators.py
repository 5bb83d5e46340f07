"""A kernel as an operator of PyTorch's dispatcher."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from tilewright import _core
from tilewright.language import trees
from tilewright.language.arguments import Arguments, is_tensor, pass_to
from tilewright.language.dtypes import as_dtype
from tilewright.language.signature import Parameter
from tilewright.language.tracer import Specialisation
from tilewright.torch.schema import Schema

_libraries: dict[str, Any] = {}  # an operator lasts as long as its library


def is_ours(operator: object) -> bool:
    return isinstance(operator, torch._ops.OpOverload) and operator._schema.name in _libraries


def _stand_in(parameter: Parameter, argument: Any) -> object:
    """What traces as `argument` would. Only the sizes that the kernel is specialised on become guards."""
    if isinstance(argument, torch.SymInt) and parameter.kind == "Int":
        return 0
    if not isinstance(argument, torch.Tensor):
        return argument
    names = parameter.axis_names(argument.shape)
    shape = [
        2 if name in parameter.dynamic else int(size)
        for name, size in zip(names, argument.shape, strict=True)
    ]
    item = np.zeros(1, as_dtype(argument.dtype))  # a trace reads no data
    return np.lib.stride_tricks.as_strided(
        item, shape, [item.itemsize * (axis == len(shape) - 1) for axis in range(len(shape))]
    )


def specialise_like(kernel: _core.Kernel, arguments: Arguments) -> Specialisation:
    """For arguments whose tensors may have no memory, and whose sizes may be symbols."""
    stand_ins = {name: _stand_in(p, arguments.values[name]) for name, p in arguments.nesting.leaves.items()}
    with torch._C._DisableTorchDispatch():  # a real tensor that the kernel reads, as by .item(), stays real
        return arguments.pass_to(kernel._specialise, stand_ins)


def tensors_of(results: object) -> list[Any]:
    """Those of a kernel's results, in order."""
    if isinstance(results, torch.Tensor):
        return [results]
    if type(results) is tuple and all(isinstance(x, torch.Tensor) for x in results):
        return list(results)
    return [x for _, x in trees.flatten(results)[0] if is_tensor(x)]


def _with_items(arguments: Iterable[tuple[str, object]]) -> Iterator[tuple[str, Any]]:
    for name, x in arguments:
        yield from (
            ((f"{name}[{i}]", item) for i, item in enumerate(x)) if isinstance(x, list) else [(name, x)]
        )


def refuse_derivatives(arguments: Iterable[tuple[str, object]]) -> None:
    for name, x in _with_items(arguments):
        if not isinstance(x, torch.Tensor):
            continue
        if x.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"argument '{name}' requires grad, but kernels have no gradients: "
                "call it under torch.no_grad(), or pass .detach()"
            )
        if forward_ad.unpack_dual(x).tangent is not None:  # type: ignore[no-untyped-call]
            raise ValueError(
                f"argument '{name}' has a tangent, but kernels have no derivatives: pass .detach()"
            )


class Operator:
    """`fixed` has the arguments that the schema leaves out."""

    def __init__(
        self,
        kernel: _core.Kernel,
        schema: Schema,
        mutates: frozenset[str],
        fixed: Mapping[str, object],
        *,
        interprets: bool = False,
    ) -> None:
        self.schema, self.mutates = schema, mutates
        self._kernel, self._fixed = kernel, fixed
        self._call = kernel._interpret if interprets else kernel._call
        self._checked: set[_core.Program] = set()

    def run(self, *arguments: object) -> Any:
        given, parameters = self._given(arguments), self._kernel._tracer.parameters
        program = pass_to(self._kernel._specialise, parameters, given).program
        if program not in self._checked:
            self._check(program)
            self._checked.add(program)
        return self._as_declared(tensors_of(pass_to(self._call, parameters, given)))

    def fake(self, *arguments: object) -> Any:
        flat = Arguments(self._kernel._tracer.parameters, self._given(arguments))
        program = specialise_like(self._kernel, flat).program
        self._check(program)
        like = next(x for x in flat.values.values() if isinstance(x, torch.Tensor))
        scope = {"given": flat.values, "min": torch.sym_min, "max": torch.sym_max}
        results = [
            like.new_empty([eval(size, scope) for size in sizes], dtype=getattr(torch, dtype.name))
            for dtype, sizes in program.result_formulas()
        ]
        return self._as_declared(results)

    def may_write(self, leaf: str) -> bool:
        return leaf in self.mutates or leaf.partition("[")[0] in self.mutates

    def _given(self, arguments: tuple[object, ...]) -> dict[str, Any]:
        """The kernel's arguments by name. The dispatcher leaves out trailing defaults."""
        defaults = self.schema.defaults
        passed = {
            name: value
            for name, value in zip(defaults, arguments, strict=False)
            if value is not None or name not in self.schema.stand_ins
        }
        return {**defaults, **passed, **self._fixed}

    def _as_declared(self, results: list[Any]) -> Any:
        if self.schema.results is None:
            return results
        return results[0] if len(results) == 1 else tuple(results) or None

    def _check(self, program: _core.Program) -> None:
        """A schema that lies would let PyTorch drop or reorder the call."""
        name = self._kernel._tracer.name
        if undeclared := [leaf.partition("[")[0] for leaf in program.written if not self.may_write(leaf)]:
            raise ValueError(f"{name} writes to '{min(undeclared)}': list that in custom_op's mutates=")
        if self.schema.results not in (None, count := len(program.result_formulas())):
            wanted = (
                "None"
                if count == 0
                else "Tensor"
                if count == 1
                else f"tuple[{', '.join(['Tensor'] * count)}]"
            )
            raise TypeError(
                f"{name} has {count} results, and its operator {self.schema.results}: "
                f"annotate it as returning {wanted}"
            )


def register(name: str, operator: Operator) -> Any:
    namespace, _, short = name.partition("::")
    if name in _libraries:  # as when a notebook's cell runs again
        _libraries.pop(name)._destroy()
    library: Any = torch.library.Library(namespace, "FRAGMENT")  # type: ignore[no-untyped-call]
    library.define(short + operator.schema.text, tags=(torch.Tag.pt2_compliant_tag,))
    _libraries[name] = library
    overload = getattr(getattr(torch.ops, namespace), short).default

    def without_derivatives(keys: Any, *arguments: object) -> Any:
        """Only here do the tensors of torch.func.grad and jvp show what they carry."""
        refuse_derivatives(zip(operator.schema.defaults, arguments, strict=False))
        with torch._C._AutoDispatchBelowAutograd():
            return overload.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

    def counting_writes(keys: Any, *arguments: Any) -> Any:
        """The kernel tells autograd of the tensors that it gets, but not of a subclass that wraps them."""
        given = zip(operator.schema.defaults, arguments, strict=False)
        torch.autograd.graph.increment_version(
            [
                x
                for _, x in _with_items(pair for pair in given if pair[0] in operator.mutates)
                if x is not None
            ]
        )
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return overload.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *arguments)

    if operator.mutates:
        library.impl(short, counting_writes, "ADInplaceOrView", with_keyset=True)
    library.impl(short, operator.run, "CompositeExplicitAutograd")
    library.impl(short, without_derivatives, "Autograd", with_keyset=True)
    torch.library.register_fake(name, operator.fake, lib=library)
    return overload
