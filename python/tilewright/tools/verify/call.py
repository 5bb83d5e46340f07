"""A call's arguments by name, with every tensor as a NumPy array."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from tilewright import _core
from tilewright.language.arguments import Arguments, Nesting, is_tensor
from tilewright.language.dtypes import DType
from tilewright.language.signature import Parameter
from tilewright.tools.arrays import Array, to_numpy

_T = TypeVar("_T")


@dataclass(frozen=True)
class Call:
    values: Mapping[str, Any]  # by leaf, such as `layers[3].wq`
    positional: int  # how many arguments go by position
    nesting: Nesting | None = None

    @staticmethod
    def of(kernel: _core.Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        kernel._prepare(*args, **kwargs)  # refuses what a call would
        parameters = kernel._tracer.parameters
        given = {parameter.name: x for parameter, x in zip(parameters, args, strict=False)} | dict(kwargs)
        arguments = Arguments(parameters, given)
        values = dict(arguments.values)
        for name, value in values.items():
            if is_tensor(value):
                values[name] = (
                    value.item() if arguments.nesting.leaves[name].is_scalar(value) else to_numpy(value)
                )
        return Call(values, len(args), arguments.nesting)

    @property
    def leaves(self) -> Mapping[str, Parameter]:
        return self.nesting.leaves if self.nesting else {}

    @property
    def tensors(self) -> dict[str, Array]:
        return {name: value for name, value in self.values.items() if isinstance(value, np.ndarray)}

    @property
    def elements(self) -> int:
        return sum(x.size for x in self.tensors.values())

    def replacing(self, values: Mapping[str, Any]) -> "Call":
        return replace(self, values={**self.values, **values})

    def pass_to(self, function: Callable[..., _T]) -> _T:
        given = self.nesting.nest(self.values) if self.nesting else {}
        added = {
            name: x for name, x in self.values.items() if name not in self.leaves
        }  # in place of defaults
        items = list((given | added).items())
        return function(*(value for _, value in items[: self.positional]), **dict(items[self.positional :]))


def unpack(inputs: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and the keyword arguments in what an `example_inputs` returned."""
    if isinstance(inputs, tuple | list):
        return tuple(inputs), {}
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    if is_tensor(inputs):
        return (inputs,), {}
    raise TypeError(
        f"inputs must be a tuple, a list or a dict of arguments, or one tensor, not {type(inputs).__name__}"
    )


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "biu"  # NumPy does not count the types of ml_dtypes as floats
