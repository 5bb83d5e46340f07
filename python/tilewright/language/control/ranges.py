"""`range` with run-time bounds, and `tw.parallel`."""

from dataclasses import dataclass, replace
from typing import Any, NoReturn

from tilewright._core import CompileError
from tilewright.language import operands
from tilewright.language.tensor import Counter, Int, Tensor, integer_of
from tilewright.language.tracing import Traced, why_not_rewritten


@dataclass(frozen=True, eq=False)
class Range:
    start: Any
    stop: Any
    step: Any
    parallel: bool = False

    @property
    def has_constant_step(self) -> bool:
        return isinstance(self.step, int)

    @property
    def is_constant(self) -> bool:
        """Whether it would be, if the loops around it were unrolled."""
        return all(isinstance(bound, int | Counter) for bound in (self.start, self.stop, self.step))

    def count(self) -> Any:
        """The number of iterations, if that is positive."""
        return -((self.start - self.stop) // self.step)

    def __reversed__(self) -> "Range":
        last = self.start + (self.count() - 1) * self.step
        return replace(self, start=last, stop=self.start - self.step, step=-self.step)

    def __iter__(self) -> NoReturn:
        what = "tw.parallel" if self.parallel else "a range with run-time bounds"
        raise CompileError(
            why_not_rewritten(f"loop over {what}")
            or f"{what} can only be what a `for` statement loops over; for its numbers, use tw.arange"
        )

    __len__ = __iter__


def _bounds(arguments: tuple[object, ...], name: str) -> list[int | Int]:
    if not 1 <= len(arguments) <= 3:
        raise CompileError(f"{name} takes a stop, a start and a stop, or those and a step")
    every = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
    bounds = [
        x if isinstance(x, Counter) else integer_of(operands.index(x, f"a bound of {name}")) for x in every
    ]
    if isinstance(bounds[2], int) and bounds[2] == 0:
        raise CompileError(f"the step of {name} must not be zero")
    return bounds


def range_(*arguments: Any) -> range | Range:
    if any(isinstance(x, Traced) for x in arguments):
        start, stop, step = _bounds(arguments, "range")
        return Range(start, stop, step)
    return range(*arguments)


def backwards(function: Any, items: object) -> Any:
    """`reversed(items)`, which stays a range for a `for` statement to look at."""
    return items[::-1] if function is reversed and isinstance(items, range) else function(items)


def parallel(*bounds: int | Int | Tensor) -> Any:
    """Like `range` in a `for` statement, with a promise that the iterations are independent.

    They may run in any order, and at once. An iteration must not touch an element that another writes, rebind
    a variable that is read outside it, `break` or `return`. TILEWRIGHT_CHECK=1 checks the writes.
    """
    start, stop, step = _bounds(bounds, "tw.parallel")
    return Range(start, stop, step, parallel=True)
