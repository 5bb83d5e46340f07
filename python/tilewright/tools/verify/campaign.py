"""Going through the cases, within bounds on memory and time."""

from dataclasses import replace

from tilewright.tools.verify import cases
from tilewright.tools.verify.blame import blame
from tilewright.tools.verify.call import Call
from tilewright.tools.verify.cases import Case
from tilewright.tools.verify.draws import Draw, Drawer
from tilewright.tools.verify.example import Example, Sizes
from tilewright.tools.verify.integers import Undrawable
from tilewright.tools.verify.reference import Reference
from tilewright.tools.verify.trial import Finding, Status, trial
from tilewright.tools.verify.verdict import Record

_MOST_FAILURES = 4  # enough to show a pattern
_MOST_ELEMENTS = 1 << 22  # in the arguments, beyond twice the example's
_MOST_SECONDS = 2  # for a call of the reference; this bounds what it can allocate, too
# A dimension has been large enough once it has this size, and the arguments so many elements.
_LARGE_SIZE, _LARGE_ELEMENTS = 4096, 1 << 18


class Campaign:
    def __init__(self, example: Example, reference: Reference, drawer: Drawer, tolerance: float) -> None:
        self._example, self._reference, self._drawer, self._tolerance = example, reference, drawer, tolerance
        self.records: list[Record] = []
        self._tried: dict[tuple[bool, tuple[int, ...]], Record] = {}
        self._failures: list[tuple[Call, Finding]] = []

    def run(self) -> None:
        given = self._judge("the example", Draw(self._example.call), all_layouts=False, doubtful=False)
        self.records.append(given)
        for case in cases.small(self._drawer.sizes):
            if not self._is_over:
                self._try(case)
        for dim in self._drawer.sizes:
            self._climb(dim, given.finding.seconds)

    def cause(self) -> str:
        """Of the smallest failure, since the interpreter is slow."""
        by_size = sorted(self._failures, key=lambda failure: sum(x.size for x in failure[0].tensors.values()))
        for call, finding in by_size:
            if finding.run and finding.is_right:
                return blame(self._example, call, finding.run, finding.is_right)
        return ""

    @property
    def _is_over(self) -> bool:
        return len(self._failures) >= _MOST_FAILURES or any(finding.hung for _, finding in self._failures)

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
        finding = trial(self._example, self._reference, draw.call, self._tolerance, all_layouts)
        # An `assert` may say how the arguments relate. It may not rule out a size for being odd or large.
        if finding.status == Status.REFUSED and not doubtful:
            advice = "\nIf such a call is not allowed, make the reference raise too."
            finding = replace(finding, status=Status.FAILED, message=finding.message + advice)
        if finding.status == Status.FAILED:
            self._failures.append((draw.call, finding))
        return Record(kind, self._example.sizes_of(draw.call), replace(finding, is_right=None), draw.guessed)

    def _skip(self, kind: str, sizes: Sizes, reason: str) -> Record:
        return Record(kind, sizes, Finding(Status.SKIPPED, reason))

    def _elements(self, sizes: Sizes) -> int:
        return self._example.elements(self._example.complete(sizes))
