"""Where the time of a recording went, and how near that is to what the machine can do."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright import _core
from tilewright.tools import machine
from tilewright.tools.lines import place
from tilewright.tools.machine import Resource
from tilewright.tools.recording import is_recording
from tilewright.tools.timeline import Timeline

# Products of other types run as float32 does, at best. A vector holds half as many of 64 bits.
_PEAKS: dict[str, tuple[Resource, int]] = {
    "bfloat16": ("bfloat16", 1),
    "int8": ("int8", 1),
    "int16": ("int8", 1),  # what int8 is widened to, by the probe too, where it has no instruction
    "float64": ("float32", 2),
    "int64": ("float32", 2),
}


class ShareOfLimit(NamedTuple):
    """The resource that bounds some work, and the share of its measured rate that the work reached."""

    resource: Resource
    share: float
    known: bool  # false if the work depends on computed data; the share is then too low


@dataclass
class Demand:
    """Operations and bytes, by resource and by the number of threads of the calls that needed them."""

    amounts: dict[tuple[Resource, int], float] = field(default_factory=dict)
    known: bool = True

    def add(self, work: _core.Work, threads: int) -> None:
        self.known &= work.known
        self._need("memory", threads, work.bytes)
        self._need("float32", threads, work.arithmetic)
        for dtype, operations in work.products.items():
            resource, cost = _PEAKS.get(dtype, ("float32", 1))
            self._need(resource, threads, operations * cost)

    def limit(self, worker_seconds: float) -> ShareOfLimit | None:
        """Arithmetic of all types takes turns on the same units, while memory works alongside."""
        # A probe would disturb a recording, and be disturbed by what is recorded.
        if not self.amounts or worker_seconds <= 0 or is_recording():
            return None
        least: dict[Resource, float] = {}
        for (resource, threads), amount in self.amounts.items():
            if (rate := machine.best_rate(resource, threads)) is None:
                return None
            least[resource] = least.get(resource, 0) + amount * threads / rate
        memory, arithmetic = least.pop("memory", 0), sum(least.values())
        bound = "memory" if memory > arithmetic else max(least, key=least.__getitem__)
        return ShareOfLimit(bound, max(memory, arithmetic) / worker_seconds, self.known)

    def _need(self, resource: Resource, threads: int, amount: float) -> None:
        if amount > 0:
            self.amounts[resource, threads] = self.amounts.get((resource, threads), 0) + amount


@dataclass
class StageTime:
    """A stage, over all the calls of its kernel. Stage 0 is the code between graphs."""

    kernel: str
    number: int  # as in the kernel's explanation
    name: str
    source: str  # such as "model.py:12"
    tasks: int = 0
    seconds: float = 0  # summed over workers, without the stages that it launches
    critical_seconds: float = 0
    _demand: Demand = field(default_factory=Demand, repr=False)

    @property
    def limit(self) -> ShareOfLimit | None:
        return self._demand.limit(self.seconds)


@dataclass
class Totals:
    """Of some calls."""

    stages: list[StageTime] = field(default_factory=list)
    calls: int = 0
    seconds: float = 0
    worker_seconds: float = 0  # what all the threads that they might have used had to offer
    demand: Demand = field(default_factory=Demand)
    path: dict[int, None] = field(default_factory=dict)  # the critical stages, in the order of first meeting

    @property
    def tasks(self) -> int:
        return sum(stage.tasks for stage in self.stages)

    @property
    def busy_seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages)

    @property
    def idle_share(self) -> float:
        return 1 - self.busy_seconds / self.worker_seconds if self.calls else 0

    @property
    def critical_seconds(self) -> float:
        return sum(stage.critical_seconds for stage in self.stages)

    @property
    def limit(self) -> ShareOfLimit | None:
        return self.demand.limit(self.worker_seconds)


class Summary:
    def __init__(self, timeline: Timeline, calls_left_out: int) -> None:
        self.timeline, self.calls_left_out = timeline, calls_left_out
        self.all = Totals()
        self.kernels: list[Totals] = []
        for kernel in timeline.kernels:
            stages = [
                StageTime(kernel.plan.name, number, stage.name, place(stage.location))
                for number, stage in enumerate(kernel.plan.stages)
            ]
            self.kernels.append(Totals(stages))
            self.all.stages += stages
            for call in kernel.calls:
                self._add(call, self.kernels[-1])
        for span in timeline.spans:
            stage = self.kernels[span.kernel].stages[span.stage]
            stage.tasks += span.parent is not None
            stage.seconds += span.own / 1e9
        for span in timeline.critical:
            totals = self.kernels[span.kernel]
            totals.stages[span.stage].critical_seconds += span.own / 1e9
            totals.path[span.stage] = None

    def _add(self, call: _core.TracedCall, kernel: Totals) -> None:
        seconds, threads, works = (call.end - call.start) / 1e9, call.threads, call.estimate.stages
        for stage, work in zip(kernel.stages, works, strict=True):
            stage._demand.add(work, threads)
        for totals in (kernel, self.all):
            totals.calls += 1
            totals.seconds += seconds
            totals.worker_seconds += seconds * threads
            for work in works:
                totals.demand.add(work, threads)
