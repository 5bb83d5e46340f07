"""Which specialisations a kernel can let go of, with the objects that they keep alive."""

from collections.abc import Iterable, Iterator, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright import _core
from tilewright.language.reads.kinds import is_value

if TYPE_CHECKING:
    from tilewright.language.tracer import Specialisation


def parts(items: Iterable[Any]) -> Iterator[object]:
    """Tuples and bound methods are told apart by what they are made of."""
    for item in items:
        if issubclass(type(item), tuple):
            yield from parts(tuple.__iter__(item))
        elif type(item) is MethodType:
            yield from parts((item.__self__, item.__func__))
        else:
            yield item


def goes_by_value(item: object) -> bool:
    kind = type(item)
    return issubclass(kind, int | float | str | np.generic | np.dtype) or (
        is_value(kind) and not callable(item)
    )


def _is_abandoned(specialisation: "Specialisation", lost: set[int]) -> bool:
    def has_lost(items: Iterable[object]) -> bool:
        return any(id(part) in lost and not goes_by_value(part) for part in parts(items))

    return has_lost(specialisation.constants.values()) or any(
        id(guard.expected) in lost
        and guard.latest is None
        and has_lost([guard.expected])
        and not _core.same(guard.expected, _core.look(guard.probe, guard.arguments))
        for guard in specialisation.guards
    )


def abandoned(specialisations: Sequence["Specialisation"]) -> list[int]:
    """The positions of those that need an object which nothing else has any more."""
    lost = _core.held_only_by([*specialisations, *(guard for one in specialisations for guard in one.guards)])
    return [position for position, one in enumerate(specialisations) if _is_abandoned(one, lost)]
