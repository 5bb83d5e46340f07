"""Runs a kernel's Python function on stand-ins for its arguments, to build one specialisation of it."""

import collections
import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language import operands
from tilewright.language.control import hooks
from tilewright.language.dtypes import DType
from tilewright.language.reads.places import Guard
from tilewright.language.reads.watching import Watch
from tilewright.language.recompiles import Cause, Recompiles
from tilewright.language.records import use_record
from tilewright.language.signature import ELLIPSIS, Parameter
from tilewright.language.tensor import Float, Int, Tensor
from tilewright.language.tracing import Location, building, here, printable, showing_source

# A tensor argument's type, its shape, and its axis of stride 1.
Layout: TypeAlias = tuple[DType, list[int], int | None]


class Specialisation(NamedTuple):
    """What src/bindings/specialisations.cpp keeps, and reads."""

    program: _core.Program
    tuple_type: type | None  # None for one result, or none
    guards: list[Guard]
    constants: Mapping[str, object]  # its key holds their addresses
    launchers: dict[object, Callable[..., Any]]  # for each accelerator that it has run on


def _results(returned: object) -> list[_core.Value]:
    items = returned if isinstance(returned, tuple) else [] if returned is None else [returned]
    for item in items:
        if item is None or isinstance(item, tuple | list | dict):
            raise CompileError(
                "a kernel returns a tensor, a flat tuple of tensors or nothing, "
                f"not {operands.describe(item)}{'' if item is returned else ' in a tuple'}"
            )
    return [operands.value(item) for item in items]


def _unaliased(returned: Any) -> Any:
    if isinstance(returned, tuple):
        return tuple.__new__(type(returned), map(_unaliased, returned))
    return returned.copy() if isinstance(returned, Tensor) else returned


class Tracer:
    """The half of a kernel that is written in Python. The other half calls it only to trace."""

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Sequence[Parameter],
        dynamic: Collection[str],
        tiles: Mapping[str, int],
        location: Location,
    ) -> None:
        self.name = printable(getattr(function, "__name__", "kernel"))
        self.parameters = parameters
        self.function = function
        self.dynamic = dynamic
        self._tiles = tiles
        self._location = location
        self._recompiles = Recompiles(self.name)

    def specialise(self, constants: Mapping[str, object], layouts: Mapping[str, Layout]) -> Specialisation:
        builder, watch = _core.Builder(self.name), Watch()
        with showing_source(self._location), building(builder):
            self._locate(builder)
            arguments = {p.name: self._declare(builder, p, constants, layouts) for p in self.parameters}
            for dimension, size in self._tiles.items():
                builder.set_tile(dimension, size)
            positional = [arguments.pop(p.name) for p in self.parameters if p.positional]
            call = functools.partial(hooks.callee(self.function), *positional, **arguments)
            returned = watch.run(self.function, constants.values(), call)
            results = _results(returned)
            self._locate(builder)
            program = builder.finish(results)
        guards = watch.guards()
        use_record(self.name, program)
        self._recompiles.record(self._facts(constants, layouts, guards))
        tuple_type = type(returned) if isinstance(returned, tuple) else None
        return Specialisation(program, tuple_type, guards, constants, {})

    def inline(self, /, *args: object, **kwargs: object) -> Any:
        """A call from within another kernel."""
        here()
        try:
            bound = inspect.signature(self.function).bind(*args, **kwargs)
            bound.apply_defaults()
            sizes: dict[str, _core.Index] = {}
            for parameter in self.parameters:
                self._check_inlined(parameter, bound.arguments[parameter.name], sizes)
        except (TypeError, ValueError) as error:
            raise CompileError(f"{self.name}: {error}") from None
        return _unaliased(hooks.callee(self.function)(*args, **kwargs))

    def _locate(self, builder: _core.Builder) -> None:
        builder.set_location(printable(self._location.file), self._location.line)

    def _declare(
        self,
        builder: _core.Builder,
        parameter: Parameter,
        constants: Mapping[str, object],
        layouts: Mapping[str, Layout],
    ) -> object:
        name = parameter.name
        if name in constants:
            parameter.check_constant(constants[name])
            return constants[name]
        if parameter.kind == "Int":
            return Int(builder.integer_argument(name))
        if parameter.kind == "Float":
            return Float(builder.float_argument(name))
        dtype, shape, unit_axis = layouts[name]
        dims = []
        for axis, (dim, size) in enumerate(zip(parameter.axis_names(shape), shape, strict=True)):
            if dim.isdecimal() and int(dim) != size:
                raise ValueError(
                    f"argument '{name}' has shape {tuple(shape)}, but its axis {axis} must be {dim}"
                )
            dims.append((dim if dim.isidentifier() else "", None if dim in self.dynamic else size))
        return Tensor(builder.argument(name, dtype, dims, unit_axis))

    def _check_inlined(self, parameter: Parameter, argument: object, sizes: dict[str, _core.Index]) -> None:
        if parameter.kind == "Int" and not (parameter.optional and argument is None):
            operands.index(argument, f"{self.name}: argument '{parameter.name}'")
        if not isinstance(argument, Tensor):
            parameter.check_constant(argument)
            return
        names = parameter.axis_names(argument.shape)
        for axis, (dim, size) in enumerate(zip(names, argument._value.shape, strict=True)):
            if dim != ELLIPSIS:
                expected = _core.Index(int(dim)) if dim.isdecimal() else sizes.setdefault(dim, size)
                _core.require_size(self.name, parameter.name, argument._value, axis, expected)

    def _facts(
        self, constants: Mapping[str, object], layouts: Mapping[str, Layout], guards: Sequence[Guard]
    ) -> Iterator[tuple[Cause, object]]:
        for name, value in constants.items():
            advice = "if it is a number, annotate it as tw.Int or tw.Float"
            yield Cause(f"argument '{name}'", advice), value
        for parameter in self.parameters:
            if parameter.name not in layouts:
                continue
            dtype, shape, unit_axis = layouts[parameter.name]
            for axis, (dim, size) in enumerate(zip(parameter.axis_names(shape), shape, strict=True)):
                if dim == ELLIPSIS and dim not in self.dynamic:
                    yield (
                        Cause(f"axis {axis} of '{parameter.name}'", "name it, and list it in dynamic="),
                        size,
                    )
                elif dim not in self.dynamic:
                    yield Cause(f"dimension '{dim}'", "list it in dynamic="), size
            yield Cause(f"the type or layout of '{parameter.name}'"), (dtype.name, len(shape), unit_axis)
        values = collections.defaultdict[Cause, list[object]](list)
        for guard in guards:
            if guard.latest is None:
                subject = f"the value of '{guard.name}'" if guard.name else "a Python value that it reads"
                values[Cause(subject, "pass it as an argument")].append(guard.expected)
        yield from ((cause, tuple(found)) for cause, found in values.items())
