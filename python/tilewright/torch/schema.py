"""A kernel's signature as a torch.library schema."""

import dataclasses
import inspect
import json
import sys
import types
import typing
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from tilewright import _core
from tilewright.language.signature import Parameter

_EMPTY = inspect.Parameter.empty
_RUN_TIME = {"Tensor": "Tensor", "Int": "SymInt", "Float": "float"}
_CONSTANTS: dict[Any, str] = {
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
    np.dtype: "ScalarType",
    torch.dtype: "ScalarType",
}


class Schema(NamedTuple):
    text: str
    defaults: dict[str, object]  # for each parameter, in order
    stand_ins: frozenset[str]  # the parameters for which None means the default
    results: int | None  # None for a list of any length


def _constant_type(annotation: object) -> str | None:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return _constant_type(type(members[0]))
    if origin in (typing.Union, types.UnionType) and len(members) == 2 and type(None) in members:
        inner = _constant_type(members[members[0] is type(None)])
        return inner and f"{inner}?"
    return _CONSTANTS.get(origin or annotation)


def _type_of(parameter: Parameter, annotation: object) -> str | None:
    optional = "?" * parameter.optional
    if parameter.kind != "any":
        return _RUN_TIME[parameter.kind] + optional
    if list in parameter.containers and typing.get_origin(annotation) in (list, Sequence):
        item = parameter.containers[list].others
        return f"Tensor{'?' * item.optional}[]" if item and item.kind == "Tensor" else None
    if annotation is _EMPTY and parameter.default in (_EMPTY, None):
        return "Tensor" + optional
    if parameter.name == "dtype" or isinstance(parameter.default, np.dtype):
        return "ScalarType" + optional
    found = _constant_type(type(parameter.default) if annotation is _EMPTY else annotation)
    return found and found.rstrip("?") + optional


def _spell(default: object, kind: str) -> str | None:
    """None if a schema cannot say it, as with most dtypes and with infinity."""
    if default is _EMPTY:
        return ""
    if default is None:
        return "=None"
    if isinstance(default, str):
        return f"={json.dumps(default, ensure_ascii=False)}"
    if isinstance(default, float):
        is_normal = default == 0 or sys.float_info.min <= abs(default) <= sys.float_info.max
        return f"={float(default)!r}" if is_normal else None
    return None if kind.startswith("ScalarType") else f"={default}"


def _count_results(annotation: object) -> int | None:
    if annotation is None or annotation is type(None):
        return 0
    kind = typing.get_origin(annotation) or annotation
    if kind is tuple:
        members = typing.get_args(annotation)
        counts = [None] if not members or ... in members else list(map(_count_results, members))
        return None if None in counts else sum(filter(None, counts))
    if kind in (list, dict, Sequence, Mapping) or dataclasses.is_dataclass(kind):
        return None
    return len(getattr(annotation, "_fields", "x"))


def schema_of(
    kernel: _core.Kernel, mutates: Collection[str], fixed: Mapping[str, object], results: int | None
) -> Schema:
    """Parameters without defaults come first, since a schema's tensors cannot be keyword-only."""
    name = kernel._tracer.name
    try:
        signature = inspect.signature(kernel.__wrapped__, eval_str=True)
    except NameError as error:
        raise TypeError(f"custom_op: the annotations of {name} cannot be evaluated: {error}") from None
    parameters = sorted(
        (p for p in kernel._tracer.parameters if p.name not in fixed), key=lambda p: p.default is not _EMPTY
    )
    parts, tensors, stand_ins = [], [], set()
    for number, parameter in enumerate(parameters):
        kind = _type_of(parameter, signature.parameters[parameter.name].annotation)
        if kind is None:
            raise TypeError(
                f"custom_op: PyTorch cannot pass the parameter '{parameter.name}' of {name}; annotate it "
                "as a Tensor, list[Tensor], tw.Int, tw.Float, int, float, bool, str or torch.dtype"
            )
        if kind.startswith("Tensor"):
            tensors.append(parameter.name)
        if parameter.name in mutates:
            kind = kind.replace("Tensor", f"Tensor(a{number}!)")
        if kind.endswith("[]") and parameter.has_default:
            raise TypeError(f"custom_op: the list '{parameter.name}' of {name} cannot have a default")
        if (default := _spell(parameter.default, kind)) is None:
            if kind == "float?":
                raise TypeError(
                    f"custom_op: a schema cannot have the default {parameter.default} of '{parameter.name}' "
                    f"in {name}, and None cannot stand for it: make None the default"
                )
            stand_ins.add(parameter.name)
            default = "=None"
        parts.append(f"{kind.rstrip('?') + '?' if default == '=None' else kind} {parameter.name}{default}")
    if unknown := set(mutates) - set(tensors):
        raise ValueError(
            f"custom_op: mutates names {min(unknown)!r}, but the tensors of {name} are {', '.join(tensors)}"
        )
    if not tensors:
        raise TypeError(f"custom_op: {name} takes no tensor, so PyTorch could not dispatch it")
    count = _count_results(signature.return_annotation) if results is None else results
    if count is None and mutates:
        raise TypeError(
            f"custom_op: {name} writes to an argument, so PyTorch must know how many results it has: "
            "annotate each, as in tuple[Tensor, Tensor]"
        )
    returned = "Tensor[]" if count is None else f"({', '.join(['Tensor'] * count)})"
    defaults = {parameter.name: parameter.default for parameter in parameters}
    return Schema(f"({', '.join(parts)}) -> {returned}", defaults, frozenset(stand_ins), count)
