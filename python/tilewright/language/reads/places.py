"""The record of what a trace read, and the guards that are made of it."""

import contextlib
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeAlias

from tilewright import _core
from tilewright.language.libraries import in_library

Probe: TypeAlias = Callable[..., object]

_NAMING = (str, bytes, *weakref.ProxyTypes)  # they name a holder, which outlives them


class Guard(NamedTuple):
    """`probe(*arguments)` must give what is expected. src/bindings/guards.cpp checks that."""

    probe: Probe
    arguments: tuple[object, ...]
    expected: object
    latest: list[object] | None = None  # accepted too: what the last trace to change the place left there
    name: str = ""  # of a variable, an attribute or an item


# For a trace whose reads are not all known. It serves one call.
NEVER = Guard(bool, (), True)


class Reading(NamedTuple):
    probe: Probe
    arguments: tuple[object, ...]
    value: object

    def holds(self) -> bool:
        return _core.same(self.value, _core.look(self.probe, self.arguments))


class _Latest(list[object]):
    """Shared by all traces that change one place, such as a counter, so that none makes another stale."""


_latest: weakref.WeakValueDictionary[Hashable, _Latest] = weakref.WeakValueDictionary()


class _Place:
    __slots__ = ("arguments", "before", "is_read", "name", "probe")

    def __init__(self, probe: Probe, arguments: tuple[object, ...], before: object) -> None:
        self.probe, self.arguments, self.before = probe, arguments, before
        self.is_read, self.name = False, ""


def _key(x: Any) -> Hashable:
    kind = type(x)
    if kind is str or kind is int:
        return x  # type: ignore[no-any-return]
    return tuple(map(_key, x)) if kind is tuple else (None, id(x))


def _is_only_thread() -> bool:
    return len(sys._current_frames()) == 1


class Places:
    """A place is a probe and its arguments. The first of those holds the value, or names what does."""

    def __init__(self) -> None:
        self._places: dict[Hashable, _Place] = {}
        self._settings: dict[Hashable, _Place] = {}
        self._written: set[Hashable] = set()  # holders and names, by their keys
        self._is_alone = _is_only_thread()
        self._recordings: list[dict[Hashable, _Place]] = []

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Reading]]:
        """After the block, the list has each place that it came to, with what that holds by then."""
        readings: list[Reading] = []
        self._recordings.append({})
        places = self._recordings[-1]
        try:
            yield readings
        finally:
            self._recordings.pop()
        readings += (Reading(x.probe, x.arguments, _core.look(x.probe, x.arguments)) for x in places.values())

    def _record(self, key: Hashable, place: _Place) -> _Place:
        for places in self._recordings:
            places[key] = place
        return place

    def _place(self, probe: Probe, arguments: tuple[object, ...]) -> _Place:
        key = (id(probe), *map(_key, arguments))
        place = self._places.get(key)
        if place is None:
            place = self._places[key] = _Place(probe, arguments, _core.look(probe, arguments))
        return self._record(key, place)

    def read(self, probe: Probe, *arguments: object, name: str = "") -> Any:
        """Gives what the place held when the trace first came to it."""
        place = self._place(probe, arguments)
        place.is_read, place.name = True, name
        return place.before

    def read_setting(self, probe: Probe, *arguments: object) -> None:
        """For what a trace may set for a while, or fill in: what counts is its value at the end."""
        key = (id(probe), *map(_key, arguments))
        self._settings[key] = self._record(key, _Place(probe, arguments, None))

    def will_write(self, probe: Probe, *arguments: object) -> None:
        self._place(probe, arguments)

    def allow_change(self, holder_or_name: object) -> None:
        """Says that if its places change during the trace, that is the trace's own doing."""
        self._written.add(_key(holder_or_name))

    def owners(self) -> list[object]:
        return [*self._places.values(), *self._settings.values()]

    def forget(self, addresses: set[int]) -> bool:
        """Drops the places in these objects, and says whether there were any."""
        gone = [
            key
            for key, place in self._places.items()
            if id(place.arguments[0]) in addresses and type(place.arguments[0]) not in _NAMING
        ]
        for key in gone:
            place = self._places.pop(key)
            if place.is_read and place.probe is _core.stored_attribute:
                self._read_from_class(place)
        return bool(gone)

    def _read_from_class(self, place: _Place) -> None:
        """A class outlives its temporary instance."""
        owner, name = place.arguments
        for kind in owner.__bases__ if isinstance(owner, type) else [type(owner)]:
            if not in_library(kind.__module__) and _core.look(place.probe, (kind, name)) is place.before:
                self.read(place.probe, kind, name, name=place.name)

    def guards(self) -> list[Guard]:
        guards = []
        for key, place in self._places.items():
            guard = Guard(place.probe, place.arguments, place.before, None, place.name)
            after = _core.look(place.probe, place.arguments)
            if not _core.same(place.before, after):
                is_written = not self._written.isdisjoint(map(_key, place.arguments))
                is_own = is_written or (self._is_alone and _is_only_thread())
                guard = guard._replace(latest=_advance(key, place.before, after)) if is_own else NEVER
            if place.is_read:
                guards.append(guard)
        for place in self._settings.values():
            value = _core.look(place.probe, place.arguments)
            if _core.same(value, _core.look(place.probe, place.arguments)):
                guards.append(Guard(place.probe, place.arguments, value))
        return guards


def _advance(key: Hashable, before: object, after: object) -> _Latest:
    latest = _latest.get(key)
    if latest is None or not _core.same(latest[0], before):  # the program has changed it since
        latest = _latest[key] = _Latest()
    latest[:] = [after]
    return latest
