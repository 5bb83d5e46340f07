"""A call's arguments as named leaves: tensors, run-time scalars and constants."""

import enum
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np

from tilewright import _core
from tilewright.language.signature import Parameter
from tilewright.language.tracing import Traced
from tilewright.language.trees import LEAF, Node, Structure, Walk

_T = TypeVar("_T")


def is_tensor(value: object) -> bool:
    """Whether it is NumPy's or PyTorch's."""
    torch = sys.modules.get("torch")
    return isinstance(value, (np.ndarray, getattr(torch, "Tensor", np.ndarray)))


def _is_key(key: object) -> bool:
    """Keys go into names, which must be the same in every process."""
    if type(key) is tuple:
        return all(map(_is_key, key))
    return key is None or type(key) in (str, int, bool) or isinstance(key, enum.Enum)


class Nesting:
    """Where the leaves of some arguments belong. It holds none of them."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = parameters
        self.structures: dict[str, Structure] = {}  # by argument
        self.leaves: dict[str, Parameter] = {}  # by name, such as `layers[3].wq`

    def nest(self, values: Mapping[str, object]) -> dict[str, Any]:
        """The arguments by name, in new containers, given their leaves by name."""
        whole = Structure(dict, tuple(self.structures), tuple(self.structures.values()))
        nested: dict[str, Any] = whole.rebuild(values[name] for name in self.leaves)
        return nested


def pass_to(function: Callable[..., _T], parameters: Sequence[Parameter], given: Mapping[str, object]) -> _T:
    """Passes them by position as far as that goes."""
    named, positional = dict(given), []
    for parameter in parameters:
        if not parameter.positional or parameter.name not in named:
            break
        positional.append(named.pop(parameter.name))
    return function(*positional, **named)


def match(
    kernel: str, parameters: Sequence[Parameter], args: Sequence[object], kwargs: Mapping[str, object]
) -> dict[str, object]:
    """The arguments by name, in the order of the parameters, with defaults."""
    if len(args) > (most := sum(parameter.positional for parameter in parameters)):
        raise TypeError(f"{kernel}() takes {most} positional arguments but got {len(args)}")
    given = {parameter.name: value for parameter, value in zip(parameters, args, strict=False)}
    keywords = {parameter.name for parameter in parameters if parameter.keyword}
    for name, value in kwargs.items():
        if name not in keywords:
            raise TypeError(f"{kernel}() got an unexpected keyword argument {name!r}")
        if name in given:
            raise TypeError(f"{kernel}() got multiple values for argument '{name}'")
        given[name] = value
    for parameter in parameters:
        if parameter.name not in given and not parameter.has_default:
            raise TypeError(f"{kernel}() is missing argument '{parameter.name}'")
    return {parameter.name: given.get(parameter.name, parameter.default) for parameter in parameters}


class Arguments:
    """Some or all of a call's. A tuple of constants is one leaf. Raises TypeError or ValueError."""

    def __init__(self, parameters: Sequence[Parameter], given: Mapping[str, object]) -> None:
        self.nesting = Nesting(parameters)
        self.values: dict[str, Any] = {}  # by leaf
        self._walk = Walk()
        by_name = {parameter.name: parameter for parameter in parameters}
        for name, value in given.items():
            self.nesting.structures[name] = self._add(by_name[name], value, f"argument '{name}'", 0)

    @classmethod
    def of(cls, kernel: _core.Kernel, args: Sequence[object], kwargs: Mapping[str, object]) -> Self:
        """All of them, with the defaults."""
        tracer = kernel._tracer
        return cls(tracer.parameters, match(tracer.name, tracer.parameters, args, kwargs))

    def is_run_time(self, name: str) -> bool:
        value = self.values[name]
        return self.nesting.leaves[name].is_scalar(value) or is_tensor(value) or isinstance(value, Traced)

    def constants(self) -> dict[str, object]:
        return {name: value for name, value in self.values.items() if not self.is_run_time(name)}

    def nested(self, replacing: Mapping[str, object] | None = None) -> dict[str, Any]:
        """The arguments by name, in new containers, with other values for some leaves."""
        return self.nesting.nest({**self.values, **(replacing or {})})

    def in_order(self) -> list[object]:
        return list(self.nested().values())

    def pass_to(self, function: Callable[..., _T], replacing: Mapping[str, object] | None = None) -> _T:
        return pass_to(function, self.nesting.parameters, self.nested(replacing))

    def _add(self, parameter: Parameter, value: object, subject: str, depth: int) -> Structure:
        node = None if parameter.is_scalar(value) else self._walk.open(value, subject, depth)
        parameter.check_container(value)
        if node is None:
            self._add_leaf(parameter, value)
            if not self.is_run_time(parameter.name):
                parameter.check_constant(value)
            return LEAF
        parameter.check_constant(value)
        self._check_keys(parameter, node)
        children, names = [], []
        for inner, item in parameter.within(node):
            children.append(self._add(inner, item, subject, depth + 1))
            names.append(inner.name)
        if not isinstance(value, tuple) or any(x.kind for x in children) or any(map(self.is_run_time, names)):
            return node.structure(children)
        for name in names:
            del self.values[name], self.nesting.leaves[name]
        self._add_leaf(replace(parameter, containers={}, is_container=False), value)
        return LEAF

    def _add_leaf(self, parameter: Parameter, value: object) -> None:
        if parameter.name in self.values:
            raise ValueError(f"two items have the name '{parameter.name}': give them other keys")
        self.values[parameter.name], self.nesting.leaves[parameter.name] = value, parameter

    @staticmethod
    def _check_keys(parameter: Parameter, node: Node) -> None:
        for key in node.keys:
            if not _is_key(key):
                raise TypeError(
                    f"argument '{parameter.name}' has a {type(key).__name__} as a key, but a key must be a "
                    "string, an integer, an enum member, None or a tuple of those"
                )
