"""A recording as spans of time: what ran where, what it waited for, and which of it was critical."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright import _core


class Lane(NamedTuple):
    """Calls that overlap have workers of their own, so a worker's number is not enough."""

    caller: int
    worker: int


@dataclass(slots=True, eq=False)
class Span:
    """A task or, at stage 0, a call. Times are nanoseconds from the start of the first call."""

    number: int  # its place in the timeline
    kernel: int
    stage: int
    task: int
    lane: Lane
    start: int
    end: int
    parent: "Span | None"
    own: int  # its time outside the graphs that it ran, during which its worker ran other tasks or none
    after: tuple["Span", ...] = ()  # for each of its waits, the task that ended last


@dataclass
class Kernel:
    """The calls of one compilation."""

    plan: _core.Plan
    calls: list[_core.TracedCall] = field(default_factory=list)


# A time, and the number of the span that sets it.
_Mark = tuple[int, int]
_NEVER: _Mark = (-1, -1)


class _Latest:
    """The latest of any range of marks, in constant time, since every task may wait for most of a launch."""

    def __init__(self, marks: list[_Mark], earlier: Iterable["_Latest"]) -> None:
        self._levels = [marks]  # level n has the latest of each run of 2**n
        self.of_all: _Mark = max([_NEVER, *marks, *(launch.of_all for launch in earlier)])

    def among(self, first: int, last: int) -> _Mark:
        first, last = max(first, 0), min(last, len(self._levels[0]))
        if first >= last:
            return _NEVER
        level = (last - first).bit_length() - 1
        while len(self._levels) <= level:
            below, half = self._levels[-1], 1 << (len(self._levels) - 1)
            self._levels.append(list(map(max, below, below[half:])))
        return max(self._levels[level][first], self._levels[level][last - (1 << level)])


_Needs = Sequence[tuple[int, int, int]]


def _waits(launches: Sequence[_Latest], after: Sequence[int], needs: _Needs) -> list[_Mark]:
    marks = [launches[at].of_all for at in after] + [launches[at].among(lo, hi) for at, lo, hi in needs]
    return [mark for mark in marks if mark != _NEVER]


class Timeline:
    """The critical path of a call is its longest chain of tasks that wait for each other, by their measured
    times: what the call would take with any number of workers and no cost of scheduling.
    """

    def __init__(self, calls: Iterable[_core.TracedCall]) -> None:
        self.kernels: list[Kernel] = []
        self.spans: list[Span] = []  # a parent comes before its children
        self.critical: list[Span] = []  # of each call in turn, in the order of the path
        ordered = sorted(calls, key=lambda call: call.start)
        self._origin = ordered[0].start if ordered else 0
        numbers: dict[int, int] = {}
        for call in ordered:
            plan = call.plan
            kernel = numbers.setdefault(id(plan), len(numbers))
            if kernel == len(self.kernels):
                self.kernels.append(Kernel(plan))
            self.kernels[kernel].calls.append(call)
            self._add_call(call, kernel)

    def lanes(self) -> dict[Lane, str]:
        """With their names. A worker that a call might have used has a lane, even if that stays empty."""
        calls = {(call.caller, call.threads) for kernel in self.kernels for call in kernel.calls}
        lanes = {Lane(caller, worker) for caller, threads in calls for worker in range(threads)}
        alone = len({caller for caller, _ in calls}) == 1
        return {
            lane: f"worker {lane.worker}" + ("" if alone else f" of thread {lane.caller}")
            for lane in sorted(lanes)
        }

    def _add_call(self, call: _core.TracedCall, kernel: int) -> None:
        graphs = call.graphs
        lanes = [Lane(call.caller, worker) for worker in range(call.threads)]
        children: dict[tuple[int, int, int] | None, list[int]] = defaultdict(list)
        for number, graph in enumerate(graphs):
            children[graph.parent].append(number)
        before: dict[int, int] = {}  # the task before each on its longest chain
        inside: dict[int, list[int]] = defaultdict(list)  # the last task of the longest chain of each graph

        def add(stage: int, task: int, worker: int, start: int, end: int, parent: Span | None) -> Span:
            start, end = start - self._origin, end - self._origin
            span = Span(len(self.spans), kernel, stage, task, lanes[worker], start, end, parent, end - start)
            self.spans.append(span)
            return span

        def length(span: Span, place: tuple[int, int, int] | None) -> int:
            """Adds the graphs that a span ran, and gives the critical path through it."""
            total = 0
            for number in children.get(place, ()):
                span.own -= graphs[number].end - graphs[number].start
                if (longest := add_graph(number, span)) != _NEVER:
                    total += longest[0]
                    inside[span.number].append(longest[1])
            return total + span.own

        def add_graph(number: int, parent: Span) -> _Mark:
            ends: list[_Latest] = []  # as they were
            chains: list[_Latest] = []  # as they would be, from the graph's start
            for at, launch in enumerate(graphs[number].launches):
                stage, after, tasks = launch.stage, launch.after, launch.tasks
                own_ends, own_chains, earlier = [_NEVER] * len(tasks), [_NEVER] * len(tasks), set(after)
                for index, task in enumerate(tasks):
                    if task.worker < 0:
                        continue
                    needs = task.needs
                    earlier.update(need[0] for need in needs)
                    span = add(stage, index, task.worker, task.start, task.end, parent)
                    span.after = tuple({self.spans[n]: None for _, n in _waits(ends, after, needs)})
                    ready, before[span.number] = max(_waits(chains, after, needs), default=(0, -1))
                    own_ends[index] = span.end, span.number
                    own_chains[index] = ready + length(span, (number, at, index)), span.number
                ends.append(_Latest(own_ends, (ends[n] for n in earlier)))
                chains.append(_Latest(own_chains, (chains[n] for n in earlier)))
            return max((launch.of_all for launch in chains), default=_NEVER)

        def follow(span: Span) -> None:
            self.critical.append(span)
            for last in inside.get(span.number, ()):
                chain = [last]
                while before[chain[-1]] >= 0:
                    chain.append(before[chain[-1]])
                for number in reversed(chain):
                    follow(self.spans[number])

        whole = add(0, 0, 0, call.start, call.end, None)
        length(whole, None)
        follow(whole)
