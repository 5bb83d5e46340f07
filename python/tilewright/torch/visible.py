"""Direct calls of a kernel that PyTorch has to see: under a mode or a transform, or on a tensor subclass.

Each specialisation becomes an operator, so the call is traced, faked, batched or refused as any other is.
"""

import operator
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from tilewright import _core
from tilewright.language.arguments import Arguments
from tilewright.language.signature import Parameter
from tilewright.torch.operators import Operator, refuse_derivatives, register, specialise_like
from tilewright.torch.schema import Schema

# A graph may name one at any later time, so they stay.
_operators: dict[tuple[_core.Program, bool], "_Call"] = {}
_MOST_ARGUMENTS = 64  # that PyTorch's dispatcher takes


@contextmanager
def _outside_jit_trace() -> Iterator[None]:
    """Within one, sizes are tensors."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def _passed(parameter: Parameter, value: Any) -> tuple[str | None, Any]:
    """The type in a schema, or None for a constant; and the value as the dispatcher takes it."""
    if parameter.is_scalar(value):
        if isinstance(value, torch.Tensor) and torch._C._is_tracing():
            raise TypeError(
                f"argument '{parameter.name}' is a tw.{parameter.kind}, whose value torch.jit.trace would "
                "freeze: pass a Python number, or make the parameter a tensor"
            )
        if parameter.kind == "Float":
            return "float", float(value)
        return "SymInt", value if isinstance(value, torch.SymInt) else operator.index(value)
    if isinstance(value, torch.Tensor | np.ndarray):
        return "Tensor", value
    return None, int(value) if isinstance(value, torch.SymInt) else value


class _Call(Operator):
    """Its schema has the run-time leaves of one specialisation: each by itself, or else grouped in lists."""

    def __init__(
        self,
        kernel: _core.Kernel,
        interprets: bool,
        program: _core.Program,
        arguments: Arguments,
        types: Mapping[str, str],
    ) -> None:
        self._nesting, self._written = arguments.nesting, frozenset(program.written)
        self._groups: dict[str, list[str]] = {}
        self._is_grouped = len(types) > _MOST_ARGUMENTS
        parts, mutates = list[str](), set[str]()
        for leaf, kind in types.items():
            is_written = leaf in self._written
            name = f"{'written ' * is_written}{kind}s" if self._is_grouped else leaf
            if name not in self._groups:
                number = len(parts)
                parts.append(f"{kind}{f'(a{number}!)' * is_written}{'[]' * self._is_grouped} x{number}")
                mutates |= {name} if is_written else set()
            self._groups.setdefault(name, []).append(leaf)
        count = len(program.result_formulas())
        text = f"({', '.join(parts)}) -> ({', '.join(['Tensor'] * count)})"
        schema = Schema(text, dict.fromkeys(self._groups), frozenset(), count)
        constants = {name: value for name, value in arguments.values.items() if name not in types}
        super().__init__(kernel, schema, frozenset(mutates), constants, interprets=interprets)
        # No other process has this name, so a graph that was saved cannot find another kernel under it.
        name = re.sub(r"\W", "_", f"call_{kernel._tracer.name}_{uuid.uuid4().hex[:12]}", flags=re.ASCII)
        self._overload = register(f"tilewright_calls::{name}", self)

    def dispatch(self, leaves: Mapping[str, object]) -> list[Any]:
        groups = [[leaves[name] for name in group] for group in self._groups.values()]
        results = self._overload(*(group if self._is_grouped else group[0] for group in groups))
        return [results] if isinstance(results, torch.Tensor) else list(results or ())

    def may_write(self, leaf: str) -> bool:
        return leaf in self._written

    def _given(self, arguments: tuple[Any, ...]) -> dict[str, Any]:
        leaves = dict(self._fixed)
        for group, passed in zip(self._groups.values(), arguments, strict=True):
            leaves.update(zip(group, passed if self._is_grouped else [passed], strict=True))
        return self._nesting.nest(leaves)


def _as_tensor(name: str, value: object, program: _core.Program) -> object:
    if not isinstance(value, np.ndarray):
        return value
    if name in program.written:
        raise TypeError(
            f"argument '{name}' is a NumPy array, so PyTorch's mode, transform or tensor subclass would not "
            "see the write to it: pass a tensor"
        )
    bits = value.copy().view(f"i{value.itemsize}")  # from_numpy does not know ml_dtypes
    return torch.from_numpy(bits).view(getattr(torch, value.dtype.name))


def _call(kernel: _core.Kernel, interprets: bool, /, *args: object, **kwargs: object) -> Any:
    arguments = Arguments.of(kernel, args, kwargs)
    refuse_derivatives(arguments.values.items())
    passed = {name: _passed(p, arguments.values[name]) for name, p in arguments.nesting.leaves.items()}
    arguments.values = {name: value for name, (_, value) in passed.items()}
    types = {name: kind for name, (kind, _) in passed.items() if kind}
    with _outside_jit_trace():
        specialisation = specialise_like(kernel, arguments)
    program = specialisation.program
    if (program, interprets) not in _operators:
        _operators[program, interprets] = _Call(kernel, interprets, program, arguments, types)
    leaves = {name: _as_tensor(name, arguments.values[name], program) for name in types}
    return specialisation.results.rebuild(_operators[program, interprets].dispatch(leaves))


def as_operator(kernel: _core.Kernel, interprets: bool) -> Callable[..., Any]:
    """What src/bindings/kernel_type.cpp calls in place of the kernel."""
    return partial(_call, kernel, interprets)
