"""What a kernel's parameters and their annotations say."""

import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from tilewright._core import CompileError
from tilewright.language.tensor import Float, Int, Tensor

# "any" is a tensor or a constant, by what is passed.
Kind: TypeAlias = Literal["Tensor", "Int", "Float", "any"]
ELLIPSIS = "..."

_KINDS: dict[type, Kind] = {Tensor: "Tensor", Int: "Int", Float: "Float"}


class Annotation(NamedTuple):
    kind: Kind = "any"
    optional: bool = False
    dims: tuple[str, ...] = (ELLIPSIS,)


@dataclass(frozen=True)
class Parameter:
    """The call path in src/bindings/arguments.cpp reads these fields."""

    name: str
    positional: bool
    keyword: bool
    default: object
    kind: Kind
    optional: bool
    dims: tuple[str, ...]  # names and numbers, and perhaps one ELLIPSIS
    dynamic_axes: tuple[bool, ...]  # for the names and numbers
    dynamic_ellipsis: bool

    @property
    def ellipsis(self) -> int:
        """How many names and numbers come before it."""
        return self.dims.index(ELLIPSIS) if ELLIPSIS in self.dims else 0

    def axis_names(self, shape: Sequence[object]) -> list[str]:
        """The annotation's word for each axis of an argument."""
        unnamed = len(shape) - len(self.dynamic_axes)
        is_open = ELLIPSIS in self.dims
        if unnamed < 0 or (unnamed > 0 and not is_open):
            raise ValueError(
                f"argument '{self.name}' has shape {tuple(shape)}, but its annotation "
                f'"{" ".join(self.dims)}" needs rank {len(self.dynamic_axes)}{" or more" * is_open}'
            )
        return [*self.dims[: self.ellipsis], *[ELLIPSIS] * unnamed, *self.dims[self.ellipsis + is_open :]]

    def check_constant(self, value: object) -> None:
        if self.kind == "Tensor" and not (self.optional and value is None):
            raise TypeError(f"argument '{self.name}' must be a tensor, not {type(value).__name__}")


def _parse_dims(text: str, parameter: str) -> tuple[str, ...]:
    dims = tuple(text.split())
    for dim in dims:
        if not (dim.isidentifier() or dim.isdecimal() or (dim == ELLIPSIS and dims.count(dim) == 1)):
            raise CompileError(
                f"the shape of '{parameter}' is \"{text}\", but it must be names and numbers, "
                f"separated by spaces, with at most one {ELLIPSIS}"
            )
    return dims


def _evaluate(text: str, parameter: str, scope: dict[str, Any]) -> object:
    try:
        return eval(text, scope)
    except Exception as error:
        # A constant's annotation may well name a type that only the type checker imports.
        if re.search(r"\b(Annotated|Tensor|Int|Float)\b", text):
            raise CompileError(f"the annotation of '{parameter}' cannot be evaluated: {error}") from None
        return None


def _parse(annotation: object, parameter: str, scope: dict[str, Any]) -> Annotation:
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        return _parse(_evaluate(annotation, parameter, scope), parameter, scope)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        inner = _parse(arguments[0], parameter, scope)
        texts = [item for item in arguments[1:] if isinstance(item, str)]
        if texts and (
            inner.kind == "Tensor" or hasattr(typing.get_origin(arguments[0]) or arguments[0], "__dlpack__")
        ):
            return inner._replace(kind="Tensor", dims=_parse_dims(texts[-1], parameter))
        return inner
    if origin in (typing.Union, types.UnionType):
        members = [_parse(item, parameter, scope) for item in arguments if item is not type(None)]
        if len(members) == 1:
            return members[0]._replace(optional=True)
        if any(member.dims != (ELLIPSIS,) or member.kind in ("Int", "Float") for member in members):
            raise CompileError(f"the annotation of '{parameter}' can be in a union only with None")
    return Annotation(_KINDS.get(annotation, "any") if isinstance(annotation, type) else "any")


def read_parameters(
    function: Callable[..., Any], dynamic: Collection[str], local_names: Mapping[str, Any]
) -> list[Parameter]:
    """`local_names` are those around the definition, which annotations that are strings may use."""
    scope = {**getattr(inspect.unwrap(function), "__globals__", {}), **local_names}
    parameters = []
    for name, declared in inspect.signature(function).parameters.items():
        if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD):
            raise CompileError(f"a kernel cannot take {declared}: give each parameter a name")
        kind, optional, dims = _parse(declared.annotation, name, scope)
        parameters.append(
            Parameter(
                name=sys.intern(name),
                positional=declared.kind != declared.KEYWORD_ONLY,
                keyword=declared.kind != declared.POSITIONAL_ONLY,
                default=declared.default,
                kind=kind,
                optional=optional or declared.default is None,
                dims=dims,
                dynamic_axes=tuple(dim in dynamic for dim in dims if dim != ELLIPSIS),
                dynamic_ellipsis=ELLIPSIS in dims and ELLIPSIS in dynamic,
            )
        )
    return parameters


def check_names(option: str, names: Collection[str], parameters: Sequence[Parameter]) -> None:
    known = {dim for parameter in parameters for dim in parameter.dims if dim.isidentifier()}
    for name in names:
        if name not in known:
            raise CompileError(
                f"{option} names the dimension {name!r}, but no parameter's annotation does; "
                f"they name {', '.join(sorted(known)) or 'none'}"
            )
