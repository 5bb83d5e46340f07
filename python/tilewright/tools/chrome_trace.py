"""Chrome's trace event format, which Perfetto reads."""

import json
import os
from collections.abc import Iterator

from tilewright.tools import output, units
from tilewright.tools.lines import place
from tilewright.tools.timeline import Timeline

KIND = output.Kind(
    "a trace",
    start=rb'\{"displayTimeUnit":"ns","otherData":\{"calls_left_out":\d+\},"traceEvents":\[\n',
    seal=lambda digest: f',"{output.SEAL}":"{digest}"}}\n'.encode(),
    unsealed=rb".*\}\n\]\}\n",
)

_encode = json.JSONEncoder(separators=(",", ":")).encode


def trace(timeline: Timeline, calls_left_out: int) -> Iterator[str]:
    """The file up to its seal. It is in pieces, since there may be millions of events."""
    other = _encode({"calls_left_out": calls_left_out})
    yield f'{{"displayTimeUnit":"ns","otherData":{other},"traceEvents":['
    for number, event in enumerate(_events(timeline, calls_left_out)):
        yield (",\n" if number else "\n") + _encode(event)
    yield "\n]"


def _events(timeline: Timeline, calls_left_out: int) -> Iterator[dict[str, object]]:
    pid = os.getpid()
    title = (
        f"Tilewright, with {units.count(calls_left_out, 'call')} left out" if calls_left_out else "Tilewright"
    )
    yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": title}}
    threads = {}
    for tid, (lane, name) in enumerate(timeline.lanes().items(), 1):
        threads[lane] = {"pid": pid, "tid": tid}
        yield {"ph": "M", "name": "thread_name", **threads[lane], "args": {"name": name}}
        yield {"ph": "M", "name": "thread_sort_index", **threads[lane], "args": {"sort_index": tid}}

    stages = [
        [(stage.name, place(stage.location)) for stage in kernel.plan.stages] for kernel in timeline.kernels
    ]
    critical, arrows = set(timeline.critical), 0
    for span in timeline.spans:
        start = {**threads[span.lane], "ts": span.start / 1e3}
        event = {"ph": "X", **start, "dur": (span.end - span.start) / 1e3}
        if span.parent is None:
            yield {**event, "name": timeline.kernels[span.kernel].plan.name, "cat": "call"}
            continue
        name, source = stages[span.kernel][span.stage]
        details = {"stage": span.stage, "task": span.task, "source": source, "critical": span in critical}
        yield {**event, "name": name, "cat": "task", "args": details}
        # An end of an arrow belongs to the innermost event at its time. At a task's start, that is the task.
        for earlier in span.after:
            arrows += 1
            arrow = {"name": "dependency", "cat": "dependency", "id": arrows}
            yield {"ph": "s", **arrow, **threads[earlier.lane], "ts": earlier.start / 1e3}
            yield {"ph": "f", "bp": "e", **arrow, **start}
