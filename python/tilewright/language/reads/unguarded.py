"""Follows the values that no guard can check. A trace may print them, but no kernel may use them."""

import functools
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from tilewright.language.libraries import in_library
from tilewright.language.tracing import Location

_SHARED = range(-5, 257)


@dataclass(eq=False, slots=True)
class Source:
    what: str
    location: Location
    holder: object = None  # if there is one and the trace made it, the source is harmless


def _users_line() -> Location:
    frame = sys._getframe(1)
    while frame.f_back and in_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


class Unguarded:
    def __init__(self) -> None:
        self._holders: dict[int, Source] = {}
        self._values: list[object] = []  # so that their addresses stay theirs
        self.sources: dict[int, set[Source]] = {}  # by the address of a value
        self._met: set[Source] = set()  # by the present instruction
        self.used: set[Source] = set()  # by the kernel

    def meet_source(self, what: str, holder: object = None) -> None:
        source = self._holders.get(id(holder)) or Source(what, _users_line(), holder)
        if holder is not None:
            self._holders[id(holder)] = source
        self._met.add(source)

    def meet(self, values: Collection[object]) -> None:
        if self.sources:
            for address in self.sources.keys() & map(id, values):
                self._met |= self.sources[address]

    def show(self, values: Iterable[object]) -> None:
        """Python has one object for each small integer, so one that was only for a message is let go."""
        for value in values if self.sources else ():
            if type(value) in (int, bool) and value in _SHARED:
                self.sources.pop(id(value), None)

    def use(self) -> None:
        """Ends an instruction whose operands go into the kernel, or decide what is traced."""
        if self._met:
            self.used |= self._met
            self._met = set()

    def pass_on(self) -> Callable[[object], None] | None:
        """Ends any other instruction. Gives what must be called with its result."""
        if not self._met:
            return None
        met, self._met = self._met, set()
        return functools.partial(self._mark, met)

    def _mark(self, sources: Iterable[Source], value: object) -> None:
        if value is not None:
            self._values.append(value)
            self.sources.setdefault(id(value), set()).update(sources)

    def owners(self) -> list[object]:
        """Ends the trace."""
        self._values.clear()
        self.sources.clear()
        self._holders.clear()
        return list(self.used)

    def forget(self, addresses: set[int]) -> bool:
        """Drops the sources in these objects, and says whether there were any."""
        gone = {source for source in self.used if id(source.holder) in addresses}
        self.used -= gone
        return bool(gone)
