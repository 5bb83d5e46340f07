"""Going through the cases, within bounds on memory and time."""

from dataclasses import replace

from tilewright import forks
from tilewright.tools.verify import cases, promises
from tilewright.tools.verify.blame import blame
from tilewright.tools.verify.call import Call
from tilewright.tools.verify.cases import Case
from tilewright.tools.verify.draws import Draw, Drawer
from tilewright.tools.verify.example import Example, Sizes
from tilewright.tools.verify.integers import Undrawable
from tilewright.tools.verify.judge import Standard
from tilewright.tools.verify.trial import Finding, Status, trial
from tilewright.tools.verify.verdict import Record

_MOST_FAILURES = 4  # enough to show a pattern
_MOST_ELEMENTS = 1 << 22  # in the arguments, beyond twice the example's
_MOST_SECONDS = 2  # for a call of the reference; this bounds what it can allocate, too
# A dimension has been large enough once it has this size, and the arguments so many elements.
_LARGE_SIZE, _LARGE_ELEMENTS = 4096, 1 << 18
_FEW_ELEMENTS = 1 << 15  # for the interpreter


class Campaign:
    def __init__(self, example: Example, standard: Standard, drawer: Drawer) -> None:
        self._example, self._standard, self._drawer = example, standard, drawer
        self.records: list[Record] = []
        self._tried: dict[tuple[bool, tuple[int, ...]], Record] = {}
        self._failures: list[tuple[Call, Finding]] = []
        self._to_interpret: tuple[Record, Call] | None = None

    def run(self) -> None:
        given = self._judge("the example", Draw(self._example.call), all_layouts=False, doubtful=False)
        self.records.append(given)
        for case in cases.small(self._drawer.sizes):
            if not self._is_over:
                self._try(case)
        for name, value in self._drawer.integers.items():
            self._vary(name, value)
        if self._to_interpret and not self._failures:
            self._check_promises(*self._to_interpret)
        for dim in self._drawer.sizes:
            self._climb(dim, given.finding.seconds)

    def cause(self) -> str:
        """Of the smallest failure, since the interpreter is slow."""
        by_size = sorted(self._failures, key=lambda failure: failure[0].elements)
        for call, finding in by_size:
            if finding.run and finding.is_right:
                return blame(self._example, call, finding.run, finding.is_right)
        return ""

    @property
    def _is_over(self) -> bool:
        return len(self._failures) >= _MOST_FAILURES or any(finding.hung for _, finding in self._failures)

    def _check_promises(self, passed: Record, call: Call) -> None:
        """A race may well give the right answer, in every run here."""
        if call.elements > _FEW_ELEMENTS and " loop parallel " not in self._example.tensor_ir:
            return
        try:
            if broken := promises.broken(self._example, call):
                finding = Finding(Status.FAILED, f"the kernel's source is at fault: {broken}")
                self.records[self.records.index(passed)] = passed._replace(finding=finding)
                self._failures.append((call, finding))
        except forks.Died as death:
            reason = f"the interpreter {promises.trouble(death)}"
            self.records.append(self._skip("the check for races", passed.sizes, reason))

    def _vary(self, name: str, value: int) -> None:
        """One `tw.Int`, at the example's sizes."""
        kind, sizes = f"another {name}", self._drawer.sizes
        extents = {*self._example.sizes.values(), *self._example.static_sizes}
        for other in cases.other_values(value, extents):
            if self._is_over:
                return
            try:
                draw = self._drawer.draw(sizes, cautious=True, chosen={name: other})
            except Undrawable as error:
                self.records.append(self._skip(kind, {name: other}, str(error)))
            else:
                finding = trial(self._example, self._standard, draw.call, all_layouts=False)
                # NumPy wraps an index of -1 and clamps a slice, so it takes values that were never meant.
                if isinstance(finding.refusal, IndexError) or (finding.refusal and other > value):
                    finding = replace(finding, status=Status.REFUSED)
                self.records.append(self._record(kind, draw, finding))

    def _climb(self, dim: str, seconds: float) -> None:
        """The reference's time is taken to grow with the size, or as it did last if that was faster."""
        size, growth = self._drawer.sizes[dim], 0.0
        for case in cases.ladder(self._drawer.sizes, dim):
            if self._failures:
                return
            if seconds * max(growth, case.sizes[dim] / max(size, 1)) > _MOST_SECONDS:
                if size < _LARGE_SIZE:
                    self.records.append(
                        self._skip(case.kind, case.sizes, "the reference would take too long")
                    )
                return
            if size >= _LARGE_SIZE and self._elements(case.sizes) > cases.GROWTH * _LARGE_ELEMENTS:
                return
            record = self._try(case)
            if record.finding.status != Status.PASSED:
                return
            size, last, seconds = case.sizes[dim], seconds, record.finding.seconds
            growth = min(seconds / last if last else 0, cases.GROWTH**2)

    def _try(self, case: Case) -> Record:
        # At the example's own sizes, its own structure is the one to trust.
        if case.sizes != self._drawer.sizes:
            bold = self._attempt(case, case.sizes, cautious=False)
            if bold.finding.status in (Status.PASSED, Status.FAILED):
                return self._keep(bold)
            # A refusal that the reference does not back is worth a line, however the next attempt goes.
            if bold.finding.status == Status.REFUSED and case.cautious != case.sizes:
                self._keep(bold)
        return self._keep(self._attempt(case, case.cautious, cautious=True))

    def _keep(self, record: Record) -> Record:
        if not any(record is kept for kept in self.records):
            self.records.append(record)
        return record

    def _attempt(self, case: Case, sizes: Sizes, cautious: bool) -> Record:
        key = cautious, tuple(sizes.values())
        if key not in self._tried:
            self._tried[key] = self._draw_and_judge(case, sizes, cautious)
        return self._tried[key]

    def _draw_and_judge(self, case: Case, sizes: Sizes, cautious: bool) -> Record:
        if self._elements(sizes) > _MOST_ELEMENTS + 2 * self._elements(self._drawer.sizes):
            return self._skip(case.kind, sizes, "the arguments would be too large")
        try:
            draw = self._drawer.draw(sizes, cautious)
        except Undrawable as error:
            return self._skip(case.kind, sizes, str(error))
        doubtful = bool(draw.guessed) or not cases.keeps_order(sizes, self._drawer.sizes)
        return self._judge(case.kind, draw, case.all_layouts, doubtful)

    def _judge(self, kind: str, draw: Draw, all_layouts: bool, doubtful: bool) -> Record:
        finding = trial(self._example, self._standard, draw.call, all_layouts)
        # An `assert` may say how the arguments relate. It may not rule out a size for being odd or large.
        if finding.status == Status.REFUSED and not doubtful:
            advice = "\nIf such a call is not allowed, make the reference raise too."
            finding = replace(finding, status=Status.FAILED, message=finding.message + advice)
        return self._record(kind, draw, finding)

    def _record(self, kind: str, draw: Draw, finding: Finding) -> Record:
        if finding.status == Status.FAILED:
            self._failures.append((draw.call, finding))
        example, call = self._example, draw.call
        sizes = dict(example.sizes_of(call))
        for name, value in example.integers_of(call).items():
            sizes[f"argument {name}" if name in sizes else name] = value
        fixed = ("the static sizes",) * bool(example.static_sizes) + example.unchanged_in(call)
        record = Record(kind, sizes, replace(finding, is_right=None), draw.guessed, fixed)
        if finding.status == Status.PASSED and (
            not self._to_interpret or _worth(record, call) > _worth(*self._to_interpret)
        ):
            self._to_interpret = record, call
        return record

    def _skip(self, kind: str, sizes: Sizes, reason: str) -> Record:
        return Record(kind, sizes, Finding(Status.SKIPPED, reason))

    def _elements(self, sizes: Sizes) -> int:
        return self._example.elements(self._example.complete(sizes))


def _worth(record: Record, call: Call) -> tuple[int, int, bool, int]:
    """Of a case to the interpreter. It should run every loop twice, be quick, and be surely valid."""
    several = sum(size > 1 for size in record.sizes.values())
    return several, -max(call.elements, _FEW_ELEMENTS), not record.guessed, call.elements
