"""What a kernel's parameters and their annotations say."""

import dataclasses
import inspect
import re
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, TypeAlias

from tilewright._core import CompileError
from tilewright.language.operands import advice
from tilewright.language.tensor import Float, Int, Tensor
from tilewright.language.trees import Node

# "any" is a tensor, a constant or a container, by what is passed.
Kind: TypeAlias = Literal["Tensor", "Int", "Float", "any"]
Scope: TypeAlias = dict[str, Any]
ELLIPSIS = "..."
STATIC = object()  # in `Annotated`: the tensors within have no dynamic axes, even with dynamic="..."

_MOST_DIGITS = 18  # so that a size fits in 64 bits
_KINDS: dict[type, Kind] = {Tensor: "Tensor", Int: "Int", Float: "Float"}
_SEQUENCES = (list, tuple, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)


@dataclass(eq=False)
class Contents:
    """The annotations of a container's items. A class's may lead back to themselves."""

    fields: dict[Any, "Parameter"] = field(default_factory=dict)  # by position, key or attribute
    others: "Parameter | None" = None
    length: int | None = None


@dataclass(frozen=True, eq=False)
class Parameter:
    """Or something within one, such as `layers[3].wq`. src/bindings/parameters.cpp reads these fields."""

    name: str
    dynamic: Collection[str]  # the kernel's dynamic dimensions
    kind: Kind = "any"
    optional: bool = False
    dims: tuple[str, ...] = (ELLIPSIS,)  # names and numbers, and perhaps one ELLIPSIS
    containers: dict[type, Contents] = field(default_factory=dict)
    is_container: bool = False  # whether it can only be one of those
    positional: bool = False
    keyword: bool = False
    default: object = inspect.Parameter.empty

    @property
    def has_default(self) -> bool:
        return self.default is not inspect.Parameter.empty

    @property
    def dynamic_axes(self) -> tuple[bool, ...]:
        """For the names and numbers."""
        return tuple(dim in self.dynamic for dim in self.dims if dim != ELLIPSIS)

    @property
    def dynamic_ellipsis(self) -> bool:
        return ELLIPSIS in self.dims and ELLIPSIS in self.dynamic

    @property
    def ellipsis(self) -> int:
        """How many names and numbers come before it."""
        return self.dims.index(ELLIPSIS) if ELLIPSIS in self.dims else 0

    def axis_names(self, shape: Sequence[object]) -> list[str]:
        """The annotation's word for each axis of an argument."""
        is_open = ELLIPSIS in self.dims
        rank = len(self.dims) - is_open
        unnamed = len(shape) - rank
        if unnamed < 0 or (unnamed > 0 and not is_open):
            raise ValueError(
                f"argument '{self.name}' has shape {tuple(shape)}, but its annotation "
                f'"{" ".join(self.dims)}" needs rank {rank}{" or more" * is_open}'
            )
        return [*self.dims[: self.ellipsis], *[ELLIPSIS] * unnamed, *self.dims[self.ellipsis + is_open :]]

    def is_scalar(self, value: object) -> bool:
        """Whether it takes the value as a run-time scalar."""
        return self.kind in ("Int", "Float") and not (self.optional and value is None)

    def check_constant(self, value: object) -> None:
        if self.kind == "Tensor" and not (self.optional and value is None) and not self._contents_of(value):
            kinds = " or a ".join(["tensor", *(kind.__name__ for kind in self.containers)])
            raise TypeError(
                f"argument '{self.name}' must be a {kinds}, not {type(value).__name__}{advice(value)}"
            )

    def check_container(self, value: Any) -> None:
        """Annotations of constants alone are not enforced."""
        if not self.is_container or (self.optional and value is None):
            return
        contents = self._contents_of(value)
        if contents is None:
            problem = (
                f"be a {' or '.join(kind.__name__ for kind in self.containers)}, not {type(value).__name__}"
            )
        elif contents.length is not None and len(value) != contents.length:
            problem = f"have {contents.length} items, not {len(value)}"
        else:
            return
        if any(inner.kind != "any" for inner in _reachable([self])):
            raise TypeError(f"argument '{self.name}' must {problem}")

    def within(self, node: Node) -> Iterator[tuple["Parameter", Any]]:
        """Each item of a container that it was given, with its annotation and under its own name."""
        contents = self._contents_of(node.container) or Contents()
        for key, step, item in node.entries():
            inner, name = contents.fields.get(key, contents.others), self.name + step
            yield Parameter(name, self.dynamic) if inner is None else replace(inner, name=name), item

    def _contents_of(self, value: object) -> Contents | None:
        return next((self.containers[base] for base in type(value).__mro__ if base in self.containers), None)


def _reachable(parameters: Iterable[Parameter]) -> Iterator[Parameter]:
    pending, seen = list(parameters), set[Contents]()
    while pending:
        yield (parameter := pending.pop())
        for contents in set(parameter.containers.values()) - seen:
            seen.add(contents)
            pending += filter(None, (*contents.fields.values(), contents.others))


def _parse_dims(text: str, parameter: str) -> tuple[str, ...]:
    dims = tuple(text.split())
    for dim in dims:
        if not (dim.isidentifier() or dim.isdecimal() or (dim == ELLIPSIS and dims.count(dim) == 1)):
            raise CompileError(
                f"the shape of '{parameter}' is \"{text}\", but it must be names and numbers, "
                f"separated by spaces, with at most one {ELLIPSIS}"
            )
        if dim.isdecimal() and len(dim) > _MOST_DIGITS:
            raise CompileError(f"the shape of '{parameter}' has a size of more than {_MOST_DIGITS} digits")
    return dims


def _evaluate(text: str, parameter: str, scope: Scope) -> object:
    try:
        return eval(text, scope)
    except Exception as error:
        # A constant's annotation may well name a type that only the type checker imports.
        if re.search(r"\b(Annotated|Tensor|Int|Float)\b", text):
            raise CompileError(f"the annotation of '{parameter}' cannot be evaluated: {error}") from None
        return None


def _is_strict(parameter: Parameter) -> bool:
    return parameter.dims != (ELLIPSIS,) or parameter.kind in ("Int", "Float")


def _fields(kind: type) -> dict[Any, tuple[str, object, object]] | None:
    """Each field's name, annotation and default, by its key; or None if the class has no fields."""
    if dataclasses.is_dataclass(kind):
        return {each.name: (each.name, each.type, each.default) for each in dataclasses.fields(kind)}
    if typing.is_typeddict(kind):
        return {name: (name, annotation, ...) for name, annotation in inspect.get_annotations(kind).items()}
    base: Any = next((base for base in kind.__mro__ if "_field_defaults" in vars(base)), None)
    if base is None or not issubclass(kind, tuple):
        return None
    hints, defaults = inspect.get_annotations(base), base._field_defaults
    return {i: (name, hints.get(name), defaults.get(name, ...)) for i, name in enumerate(base._fields)}


class _Reader:
    """Reads the annotations of one kernel."""

    def __init__(self, dynamic: Collection[str], scope: Scope) -> None:
        self._dynamic, self._scope = dynamic, scope
        self._known: list[tuple[object, Contents]] = []  # an annotation need not be hashable
        self._scopes: dict[type, Scope] = {}

    def read(self, annotation: object, name: str, scope: Scope) -> Parameter:
        if isinstance(annotation, typing.ForwardRef):
            annotation = annotation.__forward_arg__
        if isinstance(annotation, str):
            return self.read(_evaluate(annotation, name, scope), name, scope)
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin in (Annotated, typing.Required, typing.NotRequired, typing.Final):
            inner = self.read(arguments[0], name, scope)
            if any(item is STATIC for item in arguments[1:]):
                return replace(inner, dynamic=())
            texts = [item for item in arguments[1:] if isinstance(item, str)]
            if texts and (
                inner.kind == "Tensor"
                or hasattr(typing.get_origin(arguments[0]) or arguments[0], "__dlpack__")
            ):
                return replace(inner, kind="Tensor", dims=_parse_dims(texts[-1], name))
            return inner
        if origin in (typing.Union, types.UnionType):
            members = [self.read(item, name, scope) for item in arguments if item is not type(None)]
            return replace(self._union(members, name), optional=type(None) in arguments)
        kind = origin or annotation
        if not isinstance(kind, type):
            return Parameter(name, self._dynamic)
        if kind in _KINDS:
            return Parameter(name, self._dynamic, _KINDS[kind])
        containers = self._containers(annotation, kind, name, scope)
        is_container = bool(containers) and kind.__module__ != abc.__name__
        return Parameter(name, self._dynamic, containers=containers, is_container=is_container)

    def _union(self, members: Sequence[Parameter], name: str) -> Parameter:
        if len(members) == 1:
            return members[0]
        others = [member for member in members if not member.is_container]
        if len(others) == 1 and others[0].kind == "Tensor" and _is_strict(others[0]):
            containers = self._union([member for member in members if member.is_container], name).containers
            return replace(others[0], containers=containers)
        if any(map(_is_strict, members)):
            raise CompileError(f"the annotation of '{name}' can be in a union only with None and containers")
        containers = {}
        for member in members:
            for kind, contents in member.containers.items():
                if containers.setdefault(kind, contents) is contents:
                    continue
                if any(map(_is_strict, _reachable(x for x in members if kind in x.containers))):
                    raise CompileError(
                        f"the union in the annotation of '{name}' has two ways to be a {kind.__name__}"
                    )
                containers[kind] = Contents()
        is_container = all(member.is_container for member in members)
        return Parameter(name, self._dynamic, containers=containers, is_container=is_container)

    def _containers(self, annotation: object, kind: type, name: str, scope: Scope) -> dict[type, Contents]:
        arguments, fields = typing.get_args(annotation), _fields(kind)
        if fields is not None:
            kinds: tuple[type, ...] = (dict,) if typing.is_typeddict(kind) else (kind,)
        elif arguments and kind in _SEQUENCES:
            kinds = (tuple, list) if kind is tuple else (list, tuple)
        elif len(arguments) == 2 and issubclass(kind, Mapping):
            kinds = (dict,)
        else:
            return {}
        identity = (annotation, id(scope)) if fields is None else kind
        contents = next((contents for known, contents in self._known if known == identity), None)
        if contents is None:
            self._known.append((identity, contents := Contents()))
            if fields is not None:
                for key, (word, hint, default) in fields.items():
                    inner = self.read(hint, f"{kind.__name__}.{word}", self._scope_of(kind, word))
                    contents.fields[key] = replace(inner, optional=inner.optional or default is None)
            elif kind is tuple and ... not in arguments:
                contents.length = len(arguments)
                contents.fields = {i: self.read(x, f"{name}[{i}]", scope) for i, x in enumerate(arguments)}
            else:
                contents.others = self.read(arguments[kinds == (dict,)], f"{name}[...]", scope)
        return dict.fromkeys(kinds, contents)

    def _scope_of(self, kind: type, name: str) -> Scope:
        """That of the class which declares a field."""
        owner = next((base for base in reversed(kind.__mro__) if _declares(base, kind, name)), kind)
        if owner in self._scopes:
            return self._scopes[owner]
        is_near = owner.__module__ == self._scope.get("__name__") or owner.__module__ not in sys.modules
        outer = self._scope if is_near else vars(sys.modules[owner.__module__])
        return self._scopes.setdefault(owner, {**outer, owner.__name__: owner})


def _declares(base: type, kind: type, name: str) -> bool:
    own, final = (getattr(each, "__dataclass_fields__", {}).get(name) for each in (base, kind))
    return own is not None and own is final


def read_parameters(
    function: Callable[..., Any], dynamic: Collection[str], local_names: Mapping[str, Any]
) -> list[Parameter]:
    """`local_names` are those around the definition, which annotations that are strings may use."""
    scope = {**getattr(inspect.unwrap(function), "__globals__", {}), **local_names}
    reader, parameters = _Reader(dynamic, scope), []
    for name, declared in inspect.signature(function).parameters.items():
        if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD):
            raise CompileError(f"a kernel cannot take {declared}: give each parameter a name")
        try:
            annotated = reader.read(declared.annotation, name, scope)
        except RecursionError:
            raise CompileError(f"the annotation of '{name}' stands for itself, or nests too deeply") from None
        parameters.append(
            replace(
                annotated,
                name=sys.intern(name),
                positional=declared.kind != declared.KEYWORD_ONLY,
                keyword=declared.kind != declared.POSITIONAL_ONLY,
                default=declared.default,
                optional=annotated.optional or declared.default is None,
            )
        )
    return parameters


def check_names(option: str, names: Collection[str], parameters: Sequence[Parameter]) -> None:
    known = {dim for parameter in _reachable(parameters) for dim in parameter.dims if dim.isidentifier()}
    for name in names:
        if name not in known:
            raise CompileError(
                f"{option} names the dimension {name!r}, but no parameter's annotation does; "
                f"they name {', '.join(sorted(known)) or 'none'}"
            )
