"""Kernels as operators of torch.library, which torch.compile and torch.export keep whole."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from tilewright import _core, ops
from tilewright.language.dtypes import as_dtype
from tilewright.language.signature import Parameter
from tilewright.torch.schema import schema_of

_libraries: dict[str, Any] = {}  # an operator lasts as long as its library


def is_ours(operator: object) -> bool:
    return isinstance(operator, torch._ops.OpOverload) and operator._schema.name in _libraries


def _stand_in(parameter: Parameter, argument: Any, dynamic: frozenset[str]) -> object:
    """What traces as `argument` would. Only the sizes that the kernel is specialised on become guards."""
    if isinstance(argument, torch.SymInt) and parameter.kind == "Int":
        return 0
    if not isinstance(argument, torch.Tensor):
        return argument
    if argument.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"argument '{parameter.name}' requires grad, but kernels have no gradients: "
            "call it under torch.no_grad()"
        )
    names = parameter.axis_names(argument.shape)
    shape = [2 if name in dynamic else int(size) for name, size in zip(names, argument.shape, strict=True)]
    item = np.zeros(1, as_dtype(argument.dtype))  # a trace reads no data
    return np.lib.stride_tricks.as_strided(
        item, shape, [item.itemsize * (axis == len(shape) - 1) for axis in range(len(shape))]
    )


class _Operator:
    def __init__(
        self, kernel: _core.Kernel, mutates: frozenset[str], fixed: Mapping[str, object], results: int | None
    ) -> None:
        self._kernel, self._mutates, self._fixed = kernel, mutates, fixed
        self.schema = schema_of(kernel, mutates, fixed, results)
        self._parameters = kernel._tracer.parameters
        self._checked: set[_core.Program] = set()

    def run(self, *arguments: object) -> Any:
        positional, named = self._split(self._by_name(arguments))
        program = self._kernel._trace(*positional, **named)
        if program not in self._checked:
            self._check(program)
            self._checked.add(program)
        return self._as_declared(self._kernel(*positional, **named))

    def fake(self, *arguments: object) -> Any:
        given = self._by_name(arguments)
        dynamic = frozenset(self._kernel._tracer.dynamic)
        positional, named = self._split(
            {p.name: _stand_in(p, given[p.name], dynamic) for p in self._parameters}
        )
        program = self._kernel._trace(*positional, **named)
        self._check(program)
        like = next(argument for argument in arguments if isinstance(argument, torch.Tensor))
        scope = {"given": given, "min": torch.sym_min, "max": torch.sym_max}
        results = tuple(
            like.new_empty([eval(size, scope) for size in sizes], dtype=getattr(torch, dtype.name))
            for dtype, sizes in program.result_formulas()
        )
        return self._as_declared(results or None)

    def _by_name(self, arguments: tuple[object, ...]) -> dict[str, object]:
        """The dispatcher leaves out trailing defaults."""
        defaults = self.schema.defaults
        passed = {
            name: value
            for name, value in zip(defaults, arguments, strict=False)
            if value is not None or name not in self.schema.stand_ins
        }
        return {**defaults, **passed, **self._fixed}

    def _split(self, given: dict[str, object]) -> tuple[list[object], dict[str, object]]:
        return [given[p.name] for p in self._parameters if p.positional], {
            p.name: given[p.name] for p in self._parameters if not p.positional
        }

    def _as_declared(self, results: Any) -> Any:
        if self.schema.results is None:
            return list(results) if isinstance(results, tuple) else [] if results is None else [results]
        if not isinstance(results, tuple):
            return results
        return results[0] if self.schema.results == 1 else tuple(results)

    def _check(self, program: _core.Program) -> None:
        """A schema that lies would let PyTorch drop or reorder the call."""
        name = self._kernel._tracer.name
        if undeclared := set(program.written) - self._mutates:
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


def _register(name: str, operator: _Operator) -> Any:
    namespace, _, short = name.partition("::")
    if name in _libraries:  # as when a notebook's cell runs again
        _libraries.pop(name)._destroy()
    library: Any = torch.library.Library(namespace, "FRAGMENT")  # type: ignore[no-untyped-call]
    library.define(short + operator.schema.text, tags=(torch.Tag.pt2_compliant_tag,))
    _libraries[name] = library
    library.impl(short, operator.run, "CPU")
    # With grad mode left as it is, the kernel itself refuses a tensor that needs a gradient.
    library.impl(short, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(name, operator.fake, lib=library)
    return getattr(getattr(torch.ops, namespace), short).default


def custom_op(kernel: _core.Kernel, /, name: str | None = None, *, mutates: str | Iterable[str] = ()) -> Any:
    """Register a kernel with torch.library, and return the operator. It is for inference only.

    Parameters are tensors unless an annotation or a default says otherwise. The kernel returns one tensor,
    unless it is annotated as returning a tuple or None.

    Args:
        name: "namespace::name"; by default, the kernel's name in the namespace `tilewright_user`.
        mutates: the parameters that the kernel writes to, such as "cache scale".
    """
    if not isinstance(kernel, _core.Kernel):
        raise TypeError(f"custom_op takes a kernel, not {kernel!r}: decorate the function with tw.jit")
    name = f"tilewright_user::{kernel._tracer.name}" if name is None else name
    parts = name.split("::")
    if (
        len(parts) != 2
        or not all(part.isidentifier() and part.isascii() for part in parts)
        or parts[0] == "tilewright"
    ):
        raise ValueError(
            f'custom_op: the name must be like "my_library::my_operator", '
            f"in a namespace of your own, not {name!r}"
        )
    written = frozenset(mutates.split() if isinstance(mutates, str) else mutates)
    return _register(name, _Operator(kernel, written, {}, None))


def register_library() -> None:
    """An operator has one schema, so those with an optional second result always give it."""
    caches = {
        "mla_prolog": "kv_cache kv_scale",
        "indexer_prolog": "k_cache k_scale",
        "indexer_attention": "kv_cache kv_scale k_cache k_scale",
        "kda_step": "states",
        "causal_conv_step": "states",
    }
    for name in ops.__all__:
        kernel = getattr(ops, name)
        if isinstance(kernel, _core.Kernel) and any(p.kind == "Tensor" for p in kernel._tracer.parameters):
            flags = {
                flag: True
                for flag in inspect.signature(kernel.__wrapped__).parameters
                if flag.startswith("return_")
            }
            operator = _Operator(kernel, frozenset(caches.get(name, "").split()), flags, 2 if flags else None)
            _register(f"tilewright::{name}", operator)
