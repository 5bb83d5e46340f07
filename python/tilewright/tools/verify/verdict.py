"""What was found, and the report of it."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.tools import units
from tilewright.tools.verify.example import Sizes
from tilewright.tools.verify.trial import Finding, Status


class Record(NamedTuple):
    kind: str
    sizes: Sizes  # and `tw.Int` arguments
    finding: Finding
    guessed: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()  # what is as in the example

    def __str__(self) -> str:
        sizes = ", ".join(f"{dim} = {size}" for dim, size in self.sizes.items())
        return f"{self.kind} ({sizes})" if sizes else self.kind


@dataclass(repr=False)
class Verdict:
    """True if the kernel passed. Its text is the report."""

    _subject: str
    _settings: str = ""
    _records: list[Record] = field(default_factory=list)
    _cause: str = ""

    def __bool__(self) -> bool:
        # Among many cases that prove nothing, a tiny one may be right by luck.
        evidence = sum(record.finding.elements > 0 for record in self._with(Status.PASSED))
        return not self._with(Status.FAILED) and evidence > len(self._with(Status.EXCUSED))

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _with(self, *statuses: Status) -> list[Record]:
        return [record for record in self._records if record.finding.status in statuses]

    def _lines(self) -> Iterator[str]:
        yield f"{'PASSED' if self else 'FAILED'}: {self._subject}"
        if self._settings:
            yield self._settings
        if failures := self._with(Status.FAILED):
            yield from _failure(failures[0])
        elif not self and self._with(Status.EXCUSED):
            yield "\nToo little could be compared: at these inputs, rounding could hide a wrong kernel."
            yield "Give an example that is better conditioned, or a tolerance that you can accept."
        elif not self:
            yield "\nNothing could be compared."
        if self._cause:
            yield f"\n{self._cause}"
        yield from _listing("Also failed", failures[1:])
        if passes := self._with(Status.PASSED):
            yield from _coverage(passes)
        yield from _listing("Skipped", self._with(Status.SKIPPED, Status.REFUSED, Status.EXCUSED))


def _failure(record: Record) -> Iterator[str]:
    yield f"\nCase: {record}, {record.finding.run or 'in the interpreter'}"
    yield textwrap.indent(record.finding.message, "  ")
    if record.guessed:
        yield (
            f"  The values of {', '.join(record.guessed)} were drawn to be like the example's. "
            "If they are not valid,\n"
            "  make the reference raise, or give example_inputs the sizes as parameters."
        )


def _coverage(passes: list[Record]) -> Iterator[str]:
    elements = sum(record.finding.elements for record in passes)
    details = list(_details(passes))
    yield f"\nPassed {units.count(len(passes), 'case')}, with {units.count(elements, 'element')}" + (
        ":" if details else "."
    )
    yield from (f"  {detail}" for detail in details)


def _details(passes: list[Record]) -> Iterator[str]:
    for dim in passes[0].sizes:
        sizes = sorted({record.sizes[dim] for record in passes if dim in record.sizes})
        yield f"{dim} = {', '.join(map(str, sizes))}{' only' * (len(sizes) == 1)}"
    if fixed := [name for name in passes[0].fixed if all(name in record.fixed for record in passes)]:
        yield f"Held fixed: {', '.join(fixed)}"
    if unresolved := sum(record.finding.unresolved for record in passes):
        yield f"{unresolved:,} of the elements differ, but only where rounding moves the reference too."


def _listing(title: str, records: list[Record]) -> Iterator[str]:
    if records:
        yield f"\n{title}:"
    alike: dict[str, list[Record]] = {}
    for record in records:
        alike.setdefault(re.sub(r"-?\d[\d,]*", "", _reason(record)), []).append(record)
    for first, *others in alike.values():
        yield f"  {first}: {_reason(first)}"
        yield from (f"  {record}: likewise" for record in others)


def _reason(record: Record) -> str:
    return record.finding.message.partition("\n")[0]
