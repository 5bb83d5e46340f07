"""Runs a kernel's Python function on stand-ins for its arguments, to build one specialisation of it."""

import collections
import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language import operands, trees
from tilewright.language.arguments import Arguments, pass_to
from tilewright.language.calls import Call
from tilewright.language.control import hooks
from tilewright.language.dtypes import DType
from tilewright.language.pytorch_spellings import suggesting_ours
from tilewright.language.reads.places import Guard
from tilewright.language.reads.watching import Watch
from tilewright.language.recompiles import Cause, Recompiles
from tilewright.language.records import use_record
from tilewright.language.results import Results
from tilewright.language.signature import ELLIPSIS, Parameter
from tilewright.language.tensor import Float, Int, Tensor
from tilewright.language.tracing import Location, building, current, here, printable, showing_source

# A tensor argument's type, its shape, and its axis of stride 1.
Layout: TypeAlias = tuple[DType, list[int], int | None]

_NOT_HANDED_BACK = (
    "the kernel gets a copy of each container that it is passed, so the caller would not see that: "
    "write into a tensor, as in x[...] = y, or return a new container"
)


class Specialisation(NamedTuple):
    """What src/bindings/specialisations.cpp keeps, and reads."""

    program: _core.Program
    results: trees.Structure
    result_paths: list[str]
    guards: list[Guard]
    constants: Mapping[str, object]  # its key holds their addresses; the arguments' structures are among them
    launchers: dict[object, Callable[..., Any]]  # for each accelerator that it has run on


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

    def flatten(self, values: Sequence[object]) -> Arguments:
        """With a value for each parameter."""
        return Arguments(self.parameters, {p.name: x for p, x in zip(self.parameters, values, strict=True)})

    def specialise(self, arguments: Arguments, run_time: Sequence[Layout | None]) -> Specialisation:
        """`run_time` has the layout of each tensor, and None for each run-time scalar."""
        builder, watch = _core.Builder(self.name), Watch()
        layouts = dict(zip(filter(arguments.is_run_time, arguments.values), run_time, strict=True))
        with showing_source(self._location), suggesting_ours(), building(builder):
            self._locate(builder)
            leaves = arguments.nesting.leaves
            stand_ins = {
                name: self._declare(builder, leaves[name], layout) for name, layout in layouts.items()
            }
            for dimension, size in self._tiles.items():
                builder.set_tile(dimension, size)
            results = self._run(watch, arguments, stand_ins)
            self._locate(builder)
            program = builder.finish(results.values)
        guards = watch.guards()
        use_record(self.name, program)
        self._recompiles.record(self._facts(arguments, layouts, guards))
        constants = arguments.nesting.structures | arguments.constants()
        return Specialisation(program, results.structure, results.paths, guards, constants, {})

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
        run = functools.partial(pass_to, hooks.callee(self.function), self.parameters)
        integers = [
            p.name for p in self.parameters if p.kind == "Int" and bound.arguments[p.name] is not None
        ]
        return Call(self.name, self.function, run, bound.arguments, integers).trace()

    def _locate(self, builder: _core.Builder) -> None:
        builder.set_location(printable(self._location.file), self._location.line)

    def _run(self, watch: Watch, arguments: Arguments, stand_ins: Mapping[str, object]) -> Results:
        given, constants = arguments.nested(stand_ins), arguments.constants().values()
        for name, value in given.items():
            for path, node in trees.mutable_nodes(name, value):
                current().seal(path, node, _NOT_HANDED_BACK)
                watch.ignore(node.container)
        call = pass_to(
            functools.partial(functools.partial, hooks.callee(self.function)), self.parameters, given
        )
        return Results(watch.run(self.function, given.values(), call), constants)

    def _declare(self, builder: _core.Builder, parameter: Parameter, layout: Layout | None) -> object:
        name = parameter.name
        if layout is None:
            is_integer = parameter.kind == "Int"
            return Int(builder.integer_argument(name)) if is_integer else Float(builder.float_argument(name))
        dtype, shape, unit_axis = layout
        dims = []
        for axis, (dim, size) in enumerate(zip(parameter.axis_names(shape), shape, strict=True)):
            if dim.isdecimal() and int(dim) != size:
                raise ValueError(
                    f"argument '{name}' has shape {tuple(shape)}, but its axis {axis} must be {dim}"
                )
            dims.append((dim if dim.isidentifier() else "", None if dim in parameter.dynamic else size))
        return Tensor(builder.argument(name, dtype, dims, unit_axis))

    def _check_inlined(self, parameter: Parameter, argument: object, sizes: dict[str, _core.Index]) -> None:
        if parameter.kind == "Int" and not (parameter.optional and argument is None):
            operands.index(argument, f"{self.name}: argument '{parameter.name}'")
        parameter.check_container(argument)
        if not isinstance(argument, Tensor):
            parameter.check_constant(argument)
            node = parameter.containers and trees.Node.of(argument)
            # Unwatched, since copying our own annotations reads nothing that a call need check.
            for inner, item in _core.unwatched(list, parameter.within(node)) if node else ():
                self._check_inlined(inner, item, sizes)
            return
        names = parameter.axis_names(argument.shape)
        for axis, (dim, size) in enumerate(zip(names, argument._value.shape, strict=True)):
            if dim != ELLIPSIS:
                expected = _core.Index(int(dim)) if dim.isdecimal() else sizes.setdefault(dim, size)
                _core.require_size(self.name, parameter.name, argument._value, axis, expected)

    def _facts(
        self, arguments: Arguments, layouts: Mapping[str, Layout | None], guards: Sequence[Guard]
    ) -> Iterator[tuple[Cause, object]]:
        for name, structure in arguments.nesting.structures.items():
            if structure.kind:
                yield Cause(f"the structure of '{name}'"), structure
        for name, value in arguments.constants().items():
            advice = "if it is a number, annotate it as tw.Int or tw.Float"
            yield Cause(f"argument '{name}'", advice), value
        for name, layout in layouts.items():
            if layout is None:
                continue
            parameter, (dtype, shape, unit_axis) = arguments.nesting.leaves[name], layout
            for axis, (dim, size) in enumerate(zip(parameter.axis_names(shape), shape, strict=True)):
                if dim == ELLIPSIS and dim not in parameter.dynamic:
                    yield (
                        Cause(f"axis {axis} of '{parameter.name}'", "name it, and list it in dynamic="),
                        size,
                    )
                elif dim not in parameter.dynamic:
                    yield Cause(f"dimension '{dim}'", "list it in dynamic="), size
            yield Cause(f"the type or layout of '{parameter.name}'"), (dtype.name, len(shape), unit_axis)
        values = collections.defaultdict[Cause, list[object]](list)
        for guard in guards:
            if guard.latest is None:
                subject = f"the value of '{guard.name}'" if guard.name else "a Python value that it reads"
                values[Cause(subject, "pass it as an argument")].append(guard.expected)
        yield from ((cause, tuple(found)) for cause, found in values.items())
