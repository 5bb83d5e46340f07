"""Calls between kernels. The first is traced in place; when one is repeated, it becomes a subroutine.

Both mean the same. Whatever would tell them apart, such as a change to a Python object, keeps calls in place.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilewright import _core
from tilewright._core import CompileError, InternalError
from tilewright.language import operands, trees
from tilewright.language.effects import Snapshot
from tilewright.language.reads.places import Reading
from tilewright.language.tensor import Int, Tensor, integer_of
from tilewright.language.tracing import Region, Traced, current, here

# A shorter call is traced sooner than it is checked.
LEAST_OPERATIONS = 24

_PLAIN = (type(None), bool, int, float, str)


class _Unsuitable(Exception):
    pass


class _Definition(NamedTuple):
    subroutine: _core.Subroutine
    varied: list[str]  # the integers that it takes; it has the others of the first call built in
    snapshot: Snapshot  # what it could reach of Python's objects
    readings: list[Reading]  # and what it did read
    results: list[Any]  # the leaves that it returned
    structure: trees.Structure


@dataclass
class _Earlier:
    """The calls so far with one kind of arguments."""

    leaves: list[object]  # of the first, whose constants are known by their addresses
    integers: dict[str, object]
    is_worthwhile: bool
    definitions: list[_Definition] = field(default_factory=list)


def _kind(leaf: Any) -> object:
    if isinstance(leaf, Traced):
        return type(leaf), _core.argument_kind(leaf._value)
    return (type(leaf), repr(leaf)) if type(leaf) in _PLAIN else id(leaf)


def _is_parameter(leaf: object) -> bool:
    return isinstance(leaf, Traced) and _core.can_be_parameter(leaf._value)


def _unaliased(returned: object) -> Any:
    return trees.map_leaves(lambda x: x.copy() if isinstance(x, Tensor) else x, returned, "the result")


class Call:
    """`run` traces `function` on arguments by name. `integers` are the names of those that are tw.Int."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        run: Callable[[Mapping[str, Any]], Any],
        arguments: Mapping[str, Any],
        integers: Collection[str],
    ) -> None:
        self._name, self._function, self._run, self._arguments = name, function, run, arguments
        self._integers = {name: _kind(arguments[name]) for name in integers}
        others = {name: x for name, x in arguments.items() if name not in integers}
        try:
            self._leaves, self._structure = trees.flatten(others, "an argument")
        except ValueError as error:
            raise CompileError(f"{name}: {error}") from None
        self._tensors = [x._value for _, x in self._leaves if _is_parameter(x)]

    def trace(self) -> Any:
        trace = current()
        key = (id(self._function), self._structure, *(_kind(x) for _, x in self._leaves))
        earlier: _Earlier | None = trace.calls.get(key)
        if earlier is None:
            before = trace.operations
            returned = _unaliased(self._run(self._arguments))
            is_long = trace.operations - before >= LEAST_OPERATIONS
            trace.calls[key] = _Earlier([self._function, self._leaves], self._integers, is_long)
            return returned
        # A `try` around the call has to see each operation.
        definition = self._definition(earlier) if earlier.is_worthwhile and not trace.handlers else None
        if definition is None or not definition.subroutine.can_call(self._tensors):
            return _unaliased(self._run(self._arguments))
        here()
        trace.operations += LEAST_OPERATIONS
        integers = [operands.index(self._arguments[name], name) for name in definition.varied]
        values = iter(definition.subroutine.call(self._tensors, integers))
        return definition.structure.rebuild(
            type(x)(next(values)) if isinstance(x, Traced) else x for x in definition.results
        )

    def _definition(self, earlier: _Earlier) -> _Definition | None:
        varied = [name for name, kind in self._integers.items() if kind != earlier.integers[name]]
        for known in earlier.definitions:
            if known.subroutine.is_in_scope and set(varied) <= set(known.varied):
                if known.snapshot.change() or not all(reading.holds() for reading in known.readings):
                    return None
                return known
        try:
            earlier.definitions.append(self._define(varied))
        except InternalError:
            raise
        except Exception:  # a real error is raised again when the call is traced in place
            earlier.is_worthwhile = False
            return None
        return earlier.definitions[-1]

    def _define(self, varied: list[str]) -> _Definition:
        trace, builder = current(), here()
        snapshot = Snapshot([self._function, *(x for _, x in self._leaves)], ())
        if not snapshot.can_restore:
            raise _Unsuitable
        subroutine = _core.Subroutine(builder, self._name)
        label, escaped, builder.label = builder.label, trace.escaped, ""
        trace.regions.append(Region(False, snapshot))
        try:
            with trace.record_reads() as readings:
                results, structure = trees.flatten(_unaliased(self._run_on_parameters(subroutine, varied)))
            leaves = [x for _, x in results]
            if (
                snapshot.change()
                or not all(isinstance(x, Tensor) or type(x) in _PLAIN for x in leaves)
                or not subroutine.finish([x._value for x in leaves if isinstance(x, Traced)])
            ):
                raise _Unsuitable
            return _Definition(subroutine, varied, snapshot, readings, leaves, structure)
        except Exception:
            snapshot.restore()
            trace.escaped = escaped
            raise
        finally:
            trace.regions.pop()
            subroutine.close()
            builder.label = label

    def _run_on_parameters(self, subroutine: _core.Subroutine, varied: list[str]) -> Any:
        def stand_in(path: str, x: Any) -> object:
            name = path.removeprefix("['").replace("']", "", 1)
            return type(x)(subroutine.parameter(x._value, name)) if _is_parameter(x) else x

        leaves = [stand_in(path, x) for path, x in self._leaves]
        given = self._structure.rebuild(leaves)
        integers = {name: integer_of(subroutine.integer_parameter(name), Int) for name in varied}
        returned = self._run({**self._arguments, **given, **integers})
        after, structure = trees.flatten(given)
        if structure != self._structure or any(x is not y for (_, x), y in zip(after, leaves, strict=True)):
            raise _Unsuitable  # it has changed a container, which its caller must see
        return returned
