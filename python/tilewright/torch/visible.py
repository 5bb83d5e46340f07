"""Direct calls of a kernel that PyTorch has to see: under a mode or a transform, or on a tensor subclass.

Each specialisation becomes an operator, so the call is traced, faked, batched or refused as any other is.
"""

import inspect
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
from tilewright.language.signature import Parameter
from tilewright.torch.operators import Operator, refuse_derivatives, register, specialise_like
from tilewright.torch.schema import Schema

# A graph may name one at any later time, so they stay.
_operators: dict[tuple[_core.Program, bool], Any] = {}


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
    if parameter.kind in ("Int", "Float") and not (value is None and parameter.optional):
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


def _register(
    kernel: _core.Kernel,
    interprets: bool,
    program: _core.Program,
    types: Mapping[str, str],
    constants: Mapping[str, object],
) -> Any:
    written, count = frozenset(program.written), len(program.result_formulas())
    parts = [
        f"{kind}{f'(a{number}!)' * (name in written)} x{number}"
        for number, (name, kind) in enumerate(types.items())
    ]
    text = f"({', '.join(parts)}) -> ({', '.join(['Tensor'] * count)})"
    schema = Schema(text, dict.fromkeys(types), frozenset(), count)
    # No other process has this name, so a graph that was saved cannot find another kernel under it.
    name = re.sub(r"\W", "_", f"call_{kernel._tracer.name}_{uuid.uuid4().hex[:12]}", flags=re.ASCII)
    definition = Operator(kernel, schema, written, constants, interprets=interprets)
    return register(f"tilewright_calls::{name}", definition)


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
    bound = inspect.signature(kernel.__wrapped__).bind(*args, **kwargs)
    bound.apply_defaults()
    refuse_derivatives(bound.arguments.items())
    passed = {p.name: _passed(p, bound.arguments[p.name]) for p in kernel._tracer.parameters}
    given = {name: value for name, (_, value) in passed.items()}
    types = {name: kind for name, (kind, _) in passed.items() if kind}
    with _outside_jit_trace():
        specialisation = specialise_like(kernel, given)
    program, tuple_type = specialisation.program, specialisation.tuple_type
    if (program, interprets) not in _operators:
        constants = {name: value for name, value in given.items() if name not in types}
        _operators[program, interprets] = _register(kernel, interprets, program, types, constants)
    results = _operators[program, interprets](*(_as_tensor(name, given[name], program) for name in types))
    if tuple_type is None:
        return results
    return tuple.__new__(tuple_type, [results] if isinstance(results, torch.Tensor) else results or [])


def as_operator(kernel: _core.Kernel, interprets: bool) -> Callable[..., Any]:
    """What src/bindings/kernel_type.cpp calls in place of the kernel."""
    return partial(_call, kernel, interprets)
