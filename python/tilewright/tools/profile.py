"""`kernel.profile`, and what it and `tw.profile` give."""

import functools
import threading
from os import PathLike
from typing import Any

from tilewright import _core
from tilewright.tools import chrome_trace, lines, output, page, plan_text, recording, summary_text
from tilewright.tools.copies import Copies
from tilewright.tools.summary import ShareOfLimit, StageTime, Summary
from tilewright.tools.timeline import Timeline


class Profile:
    """Recorded calls. It prints as a summary, which measures the machine's limits once in a process."""

    def __init__(self, recorded: recording.Recording) -> None:
        self._recorded = recorded

    @property
    def calls(self) -> int:
        return self._summary.all.calls

    @property
    def calls_left_out(self) -> int:
        """For want of room in the recording."""
        return self._summary.calls_left_out

    @property
    def seconds(self) -> float:
        """The sum of the calls' times."""
        return self._summary.all.seconds

    @property
    def idle_share(self) -> float:
        """The part of the threads' time, during calls, in which they ran none of a kernel's code."""
        return self._summary.all.idle_share

    @property
    def critical_seconds(self) -> float:
        """What the calls would take with any number of threads, if each task took as long as it did."""
        return self._summary.all.critical_seconds

    @property
    def limit(self) -> ShareOfLimit | None:
        """None if no work was counted or a limit could not be measured, and during any recording."""
        return self._summary.all.limit

    @property
    def stages(self) -> list[StageTime]:
        """Those of every kernel, in the order of their explanations."""
        return list(self._summary.all.stages)

    def __repr__(self) -> str:
        if self._recorded.calls is None:
            return "A profile that is still being recorded."
        return lines.join(summary_text.describe(self._summary))

    def write_trace(self, path: str | PathLike[str]) -> None:
        """Write every task in Chrome's trace format, for Perfetto."""
        output.write(path, chrome_trace.KIND, chrome_trace.trace(self._summary.timeline, self.calls_left_out))

    def write_html(self, path: str | PathLike[str]) -> None:
        """Write the page of `kernel.explain`, with the summary and a lane for each worker."""
        timeline, kernels = self._summary.timeline, []
        for number, kernel in enumerate(timeline.kernels):
            slowest = max(kernel.calls, key=lambda call: call.end - call.start)
            report = list(plan_text.describe(kernel.plan, slowest.estimate, {}, number))
            if len(kernel.calls) > 1:
                report.insert(1, lines.Line("  The figures are those of the slowest call."))
            kernels.append(page.Kernel(kernel.plan, report))
        summary = list(summary_text.describe(self._summary))
        output.write(path, page.KIND, [page.render(kernels, summary, timeline)])

    @functools.cached_property
    def _summary(self) -> Summary:
        if self._recorded.calls is None:
            raise ValueError("a profile can be read only after its `with` block")
        return Summary(Timeline(self._recorded.calls), self._recorded.calls_left_out)


def profile(kernel: _core.Kernel, /, *args: Any, **kwargs: Any) -> Profile:
    copies = Copies(kernel, args, kwargs)
    copies.prepared.run(copies.results)
    copies.restore()  # the work may depend on what that call has overwritten
    with recording.record() as recorded:
        copies.prepared.run(copies.results)
    recorded.calls = [call for call in recorded.calls or () if call.caller == threading.get_native_id()]
    return Profile(recorded)
