"""Which specialisations a kernel can let go of, with the objects that they keep alive."""

from collections.abc import Iterable, Sequence

from tilewright import _core
from tilewright.language.constants import goes_by_value, parts
from tilewright.language.tracer import Specialisation


def _is_abandoned(specialisation: Specialisation, lost: set[int]) -> bool:
    def has_lost(items: Iterable[object]) -> bool:
        return any(id(part) in lost and not goes_by_value(part) for part in parts(items))

    return has_lost(specialisation.constants.values()) or any(
        id(guard.expected) in lost
        and guard.latest is None
        and has_lost([guard.expected])
        and not _core.same(guard.expected, _core.look(guard.probe, guard.arguments))
        for guard in specialisation.guards
    )


def abandoned(specialisations: Sequence[Specialisation]) -> list[int]:
    """The positions of those that need an object which nothing else has any more."""
    lost = _core.held_only_by([*specialisations, *(guard for one in specialisations for guard in one.guards)])
    return [position for position, one in enumerate(specialisations) if _is_abandoned(one, lost)]
