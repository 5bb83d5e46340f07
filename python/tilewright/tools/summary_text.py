"""A profile's summary, for reading."""

from collections.abc import Iterator

from tilewright.tools import machine, recording, units
from tilewright.tools.lines import Line, placed
from tilewright.tools.summary import Demand, Summary, Totals


def describe(summary: Summary) -> Iterator[Line]:
    if left_out := summary.calls_left_out:
        yield Line(
            f"{units.count(left_out, 'call')} left out: a recording holds "
            f"{units.count(recording.MOST_TASKS, 'task')} at most."
        )
    elif not summary.kernels:
        yield Line("No compiled kernel was called.")
    for number in sorted(range(len(summary.kernels)), key=lambda n: -summary.kernels[n].seconds):
        yield from _kernel(summary, number)
        yield Line("")
    yield from map(Line, _notes(summary))


def _kernel(summary: Summary, number: int) -> Iterator[Line]:
    totals, kernel = summary.kernels[number], summary.timeline.kernels[number]
    *fewer, most = sorted({call.threads for call in kernel.calls})
    threads = (f"{fewer[0]} to " if fewer else "") + units.count(most, "thread")
    yield Line(
        f"{kernel.plan.name}: {units.duration(totals.seconds)} for {units.count(totals.calls, 'call')}, "
        f"{units.count(totals.tasks, 'task')} on {threads}",
        stage=(number, 0),
        heading=True,
    )
    yield Line(f"  idle           {units.percent(totals.idle_share)} of the threads' time")
    yield Line(f"  critical path  {_critical_path(totals)}")
    yield Line(f"  of the limit   {_limit(totals.demand, totals.worker_seconds)}")
    yield Line("")

    rows = [("stage", "time", "share", "critical", "tasks", "of the limit")]
    stages = sorted((s for s in totals.stages if s.tasks or not s.number), key=lambda s: -s.seconds)
    for stage in stages:
        rows.append(
            (
                str(stage.number),
                units.duration(stage.seconds),
                units.percent(stage.seconds / totals.busy_seconds),
                units.duration(stage.critical_seconds) if stage.critical_seconds else "-",
                f"{stage.tasks:,}" if stage.number else "-",
                _limit(stage._demand, stage.seconds),
            )
        )
    # Names come last, because they may be of any width.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    header, *texts = ("  " + "  ".join(map(str.rjust, row, widths)) for row in rows)
    yield Line(header + "  name")
    for stage, text in zip(stages, texts, strict=True):
        location = kernel.plan.stages[stage.number].location
        name = placed(stage.name, location) if stage.number else "between graphs"
        yield Line(f"{text}  {name}", stage=(number, stage.number))


def _critical_path(totals: Totals) -> str:
    stages = [str(stage) for stage in totals.path if stage]
    route = f"stage{'s' if len(stages) > 1 else ''} {' > '.join(stages)}" if stages else "no task"
    share = units.percent(totals.critical_seconds / totals.seconds)
    return f"{units.duration(totals.critical_seconds)}, {share} of the time, through {route}"


def _limit(demand: Demand, worker_seconds: float) -> str:
    limit = demand.limit(worker_seconds)
    if demand.known and limit:
        return f"{units.percent(limit.share)} {limit.resource}"
    if demand.known and not demand.amounts:
        return "-"
    # What was not counted may be bound by another resource.
    return f"at least {units.percent(limit.share)}" if limit and limit.share >= 0.01 else "unknown"


def _notes(summary: Summary) -> Iterator[str]:
    if not summary.kernels:
        return
    yield "A stage's time is summed over threads, and leaves out the stages that it launches."
    if recording.is_recording():
        yield "The machine's limits are not measured during a recording."
        return
    limits = [limit for stage in summary.all.stages if (limit := stage.limit)]
    rates = {need: machine.best_rate(*need) for need in sorted(summary.all.demand.amounts)}
    measured = [
        f"{resource} {units.rate(rate, resource)} on {units.count(threads, 'thread')}"
        for (resource, threads), rate in rates.items()
        if rate
    ]
    if measured:
        yield f"Measured limits: {', '.join(measured)}."
    if None in rates.values():
        yield "A limit is unknown, as there was too little memory to measure it."
    if any(limit.resource == "memory" for limit in limits):
        yield "The limit of memory is that of reading from RAM. Data that stays in a cache can exceed it."
    if any(limit.resource != "memory" and limit.share > 1 for limit in limits):
        yield "A thread can exceed its share of a limit while others are idle, as threads may share a core."
    if not summary.all.demand.known:
        yield "Some work depends on data that the kernel computes, and cannot be set against a limit."
