"""The function's parameters: what stands for each in the trace, and what the kernel says about it."""

import ast
import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NoReturn

import torch

from tilewright.agent.capture.errors import Again, CaptureError, Refusal, here
from tilewright.agent.capture.printer import Printer
from tilewright.agent.capture.symbols import Symbols, Variable
from tilewright.agent.capture.transcriber import CaptureContext
from tilewright.torch.aten.tensors import Size, Unsupported, check_tensor, memory_order

Dynamic = Mapping[str, Mapping[int, str]]


def _is_constant(value: object) -> bool:
    if isinstance(value, torch.dtype):
        return value in CaptureContext.dtypes
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or type(value) in (bool, int, float, str)


def _literal(value: object) -> str | None:
    return ast.unparse(Printer().expression(value)) if _is_constant(value) else None


def _is_held_at(name: str, value: object) -> str:
    if value is None or isinstance(value, bool):
        return f"{name} is {value}"
    if isinstance(value, torch.dtype):  # which may come as PyTorch's
        return f"tw.zeros((), {name}).dtype == {_literal(value)}"
    return f"math.isnan({name})" if value != value else f"{name} == {_literal(value)}"


class Parameters:
    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, dynamic: Dynamic) -> None:
        try:
            self._signature = inspect.signature(
                function.forward if isinstance(function, torch.nn.Module) else function
            )
            self.example = self._signature.bind(*args, **kwargs)
        except (TypeError, ValueError) as error:
            raise CaptureError(f"the function cannot be called with the example: {error}") from None
        self.example.apply_defaults()
        for name, parameter in self._signature.parameters.items():
            self._check(parameter, self.example.arguments[name])
        self.tensors = {name: x for name, x in self.example.arguments.items() if isinstance(x, torch.Tensor)}
        if not self.tensors:
            raise CaptureError("the example has no tensor")
        # The numbers that the kernel reads. It checks that the other constants are as in the example.
        self.live = {
            name for name, x in self.example.arguments.items() if type(x) in (int, float) and abs(x) < 2**63
        }
        self._dimensions = self._dynamic_axes(dynamic)

    @staticmethod
    def _check(parameter: inspect.Parameter, value: object) -> None:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise CaptureError(f"a kernel cannot take {parameter}: give each parameter a name")
        if isinstance(value, torch.Tensor):
            try:
                check_tensor(value, CaptureContext.dtypes)
            except Unsupported as reason:
                raise CaptureError(f"the argument '{parameter.name}' cannot be captured: {reason}") from None
        elif not _is_constant(value):
            raise CaptureError(
                f"the argument '{parameter.name}' is a {type(value).__name__}, but it must be "
                "a PyTorch tensor, None, a number, a string, a dtype, or a tuple of such constants"
            )

    def _dynamic_axes(self, dynamic: Dynamic) -> dict[tuple[str, int], str | int]:
        """Each one's name. Axes that are only marked go by their size in the example."""
        found: dict[tuple[str, int], str | int] = {}
        sizes: dict[str, int] = {}
        for name, axes in dynamic.items():
            if name not in self.tensors:
                raise CaptureError(f"dynamic names {name!r}, but the tensors are {', '.join(self.tensors)}")
            shape = self.tensors[name].shape
            for axis, dimension in axes.items():
                if not -len(shape) <= axis < len(shape):
                    raise CaptureError(f"dynamic names axis {axis} of '{name}', which has {len(shape)} axes")
                if not dimension.isidentifier():
                    raise CaptureError(f"the name of a dynamic size must be an identifier, not {dimension!r}")
                if sizes.setdefault(dimension, shape[axis]) != shape[axis]:
                    raise CaptureError(
                        f"the size {dimension} is {sizes[dimension]}, "
                        f"but axis {axis} of '{name}' has {shape[axis]}"
                    )
                found[name, axis % len(shape)] = dimension
        named = {size: dimension for dimension, size in sizes.items()}
        for name, x in self.tensors.items():
            for axis in getattr(x, "_dynamo_dynamic_indices", ()):
                found.setdefault((name, axis % x.dim()), named.get(x.shape[axis], x.shape[axis]))
        for name, axis in found:
            if self.tensors[name].shape[axis] < 2:
                raise CaptureError(
                    f"axis {axis} of '{name}' is dynamic, so its size in the example must be 2 or more"
                )
        return found

    def stand_ins(self, symbols: Symbols) -> inspect.BoundArguments:
        """Call it under a FakeTensorMode."""
        sizes: dict[str | int, torch.SymInt] = {}

        def size(name: str, axis: int, example: int) -> int | torch.SymInt:
            def pin(what: str) -> NoReturn:
                raise Refusal(
                    f"axis {axis} of '{name}' is dynamic, but {what} needs it to be {example}{here()}"
                )

            if (key := self._dimensions.get((name, axis))) is None:
                return example
            if key not in sizes:
                variable = Variable(
                    key if isinstance(key, str) else None, example, pin, least=0, is_size=True
                )
                sizes[key] = symbols.new(variable)
            return sizes[key]

        def stand_in(name: str, x: Any) -> object:
            def pin(_what: str) -> NoReturn:
                self.live.remove(name)
                raise Again

            if name in self.tensors:
                shape = [size(name, axis, example) for axis, example in enumerate(x.shape)]
                return torch.empty_permuted(shape, memory_order(x), dtype=x.dtype)
            if name not in self.live:
                return x
            least = 0 if isinstance(x, int) and x >= 0 else None  # as counts and positions are
            return symbols.new(Variable(name, x, pin, least, is_parameter=True))

        values = {name: stand_in(name, x) for name, x in self.example.arguments.items()}
        return inspect.BoundArguments(self._signature, values)

    def declarations(self, shapes: Mapping[str, Collection[Size]]) -> Iterator[str]:
        previous = None
        for name, parameter in self._signature.parameters.items():
            if previous is parameter.POSITIONAL_ONLY and parameter.kind is not previous:
                yield "/"
            if parameter.kind is parameter.KEYWORD_ONLY and previous is not parameter.kind:
                yield "*"
            previous, value = parameter.kind, self.example.arguments[name]
            default = None if parameter.default is parameter.empty else _literal(parameter.default) or "None"
            if name in shapes:
                annotation = f'Annotated[Tensor, "{" ".join(map(str, shapes[name]))}"]'
            else:
                annotation = type(value).__name__ if type(value) in (bool, int, float, str) else "object"
            annotation += " | None" * (default == "None" and annotation != "object")
            yield f"{name}: {annotation}" + (f" = {default}" if default else "")
        if previous is inspect.Parameter.POSITIONAL_ONLY:
            yield "/"

    def checks(self) -> Iterator[tuple[str, str]]:
        """What the trace took from the example, besides the shapes: conditions, with their messages."""
        by_type = defaultdict(list)
        for name, value in self.example.arguments.items():
            if name in self.tensors:
                by_type[value.dtype].append(f"{name}.dtype")
                if self._signature.parameters[name].default is not inspect.Parameter.empty:
                    yield f"{name} is not None", f"captured with a tensor for {name}"
            elif name not in self.live:
                yield _is_held_at(name, value), f"captured for this value of {name}"
        for dtype, names in by_type.items():
            for first in range(0, len(names), 4):
                yield " == ".join([*names[first : first + 4], str(_literal(dtype))]), "captured for this type"
