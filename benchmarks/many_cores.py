"""Simulates our task graphs on a larger machine: `python benchmarks/many_cores.py [PATTERN]`.

Each call is planned for that many cores, and run here on one thread, which times every task. The tasks are
then laid out on idle workers as soon as what they wait for has ended. It leaves out what cores share: caches,
memory bandwidth, and the clock rate.
"""

import argparse
import heapq
import itertools
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

# PyTorch's OpenMP then gives a call one thread, however many it asks for.
os.environ["OMP_THREAD_LIMIT"] = "1"

import torch
import transformers

from tilewright import _core
from tilewright.bench.cases import Case, Method, select
from tilewright.tools import recording, units
from tilewright.torch import accelerate

HAND_OVER = 1000  # nanoseconds from the end of a task until another core starts one that waited for it
RUNS = 5
LEFT_OUT = ("user-", "variant-", "paged-", "linear-int8", "linear-fp8", "matmul-float32")


@dataclass(eq=False)
class Node:
    """A task or, with no time, a point that others wait for."""

    time: int = 0
    stage: int = 0
    waits: int = 0
    later: list["Node"] = field(default_factory=list)

    def after(self, *others: "Node") -> "Node":
        self.waits += len(others)
        for other in others:
            other.later.append(self)
        return self


Place = tuple[int, int, int] | None  # a graph, a launch and a task; or the calling thread


def own_times(call: _core.TracedCall) -> dict[Place, int]:
    """Of each task, without the graphs that it ran."""
    times: dict[Place, int] = {None: call.end - call.start}
    for number, graph in enumerate(call.graphs):
        times[graph.parent] -= graph.end - graph.start
        for position, launch in enumerate(graph.launches):
            times |= {(number, position, i): task.end - task.start for i, task in enumerate(launch.tasks)}
    return times


class Tasks:
    """The tasks of a call, as nodes from `first` on. Each has its least time among the repeats."""

    def __init__(self, repeats: Sequence[_core.TracedCall]) -> None:
        self._graphs, self._times = repeats[0].graphs, list(map(own_times, repeats))
        self._children: dict[Place, list[int]] = defaultdict(list)
        for number, graph in enumerate(self._graphs):
            self._children[graph.parent].append(number)
        self.first = Node()
        self._span(self.first, None, 0)

    def _span(self, start: Node, place: Place, stage: int) -> Node:
        """A task, and then the graphs that it runs. Gives its end."""
        last = Node(max(min(times[place] for times in self._times if place in times), 1), stage).after(start)
        for number in self._children.get(place, ()):
            last = self._graph(number, last)
        return last

    def _graph(self, number: int, start: Node) -> Node:
        ends: list[list[Node]] = []
        wholes: list[Node] = []
        ranges: dict[tuple[int, int, int], Node] = {}
        for position, launch in enumerate(self._graphs[number].launches):
            ready = Node().after(start, *(wholes[earlier] for earlier in launch.after))
            own, fed_by = [], set()
            for index, task in enumerate(launch.tasks):
                for need in task.needs:
                    fed_by.add(need[0])
                    if need not in ranges:
                        ranges[need] = Node().after(*ends[need[0]][need[1] : need[2]])
                begin = Node().after(ready, *(ranges[need] for need in task.needs))
                own.append(self._span(begin, (number, position, index), launch.stage))
            ends.append(own)
            wholes.append(Node().after(ready, *own, *(wholes[earlier] for earlier in fed_by)))
        return Node().after(start, *wholes)


@dataclass
class Outcome:
    work: int = 0  # nanoseconds
    time: int = 0
    idle: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # by the stage that ran then


def simulate(repeats: Sequence[_core.TracedCall], cores: int) -> Outcome:
    outcome, order = Outcome(), itertools.count()
    ready: list[tuple[int, int, Node]] = []
    running: list[tuple[int, int, Node]] = []

    def release(ended: Node, now: int) -> None:
        pending = [ended]
        while pending:
            for node in pending.pop().later:
                node.waits -= 1
                if node.waits == 0 and node.time == 0:
                    pending.append(node)
                elif node.waits == 0:
                    heapq.heappush(ready, (now + HAND_OVER, next(order), node))

    release(Tasks(repeats).first, -HAND_OVER)
    while ready or running:
        while ready and len(running) < cores:
            earliest, _, node = heapq.heappop(ready)
            outcome.work += node.time
            heapq.heappush(running, (max(earliest, outcome.time) + node.time, next(order), node))
        end, _, node = heapq.heappop(running)
        outcome.idle[node.stage] += (end - outcome.time) * (cores - len(running) - 1) / cores
        outcome.time = end
        release(node, end)
    return outcome


def operator_call(case: Case) -> Callable[[], object]:
    workload = case.workload()
    return partial(workload.kernel, *workload.arguments)


def model_step(config: Any) -> Callable[[], object]:
    """Of one token, after a prompt."""
    models: Any = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = models.from_config(config, dtype=torch.bfloat16)
    for tensor in (*model.to_empty(device="cpu").parameters(), *model.buffers()):
        tensor.fill_(0.01)
    model, ids = accelerate(model.eval()), torch.zeros(1, 500, dtype=torch.int64)
    cache = model(ids, logits_to_keep=1).past_key_values
    return lambda: model(ids[:, :1], past_key_values=cache, logits_to_keep=1)


def calls() -> Iterator[tuple[str, Callable[[], Callable[[], object]]]]:
    for case in select(""):
        if case.method == Method.SPEED and not case.name.startswith(LEFT_OUT):
            yield case.name, partial(operator_call, case)
    shared: Any = {"num_hidden_layers": 2, "vocab_size": 8192, "pad_token_id": 0, "eos_token_id": 1}
    llama = transformers.LlamaConfig(intermediate_size=14336, num_key_value_heads=8, **shared)
    ling = transformers.BailingHybridConfig(
        layer_group_size=2, num_local_experts=32, first_k_dense_replace=0, **shared
    )
    yield "llama-decode", partial(model_step, llama)
    yield "ling-decode", partial(model_step, ling)


def record(run: Callable[[], object]) -> list[list[_core.TracedCall]]:
    """The repeats of each call that it makes."""
    run()
    with recording.record() as recorded:
        for _ in range(RUNS):
            run()
    made = recorded.calls or []
    each = len(made) // RUNS
    return [made[first::each] for first in range(each)]


def report(name: str, run: Callable[[], object], cores: int, serial: int) -> None:
    outcomes = [(repeats[0].plan, simulate(repeats, cores)) for repeats in record(run)]
    work, time = (sum(each.work for _, each in outcomes), sum(each.time for _, each in outcomes))
    idle, stage = max(
        (time, plan.stages[at].name) for plan, each in outcomes for at, time in each.idle.items()
    )
    times = (units.duration(nanoseconds / 1e9) for nanoseconds in (serial, time))
    cells = name, *times, f"{serial / time:.0f}x", f"{work / time / cores:.0%}", f"{stage}: {idle / time:.0%}"
    print("|", " | ".join(cells), "|", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--cores", type=int, default=64)
    parser.add_argument("--bare", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    chosen = [(name, make) for name, make in calls() if options.pattern in name]
    if not chosen:
        parser.error(f"no case matches; the cases are {', '.join(name for name, _ in calls())}")
    os.environ["TILEWRIGHT_CORES"] = str(options.cores)
    torch.set_num_threads(options.cores)
    if options.bare:
        return print(*(sum(simulate(repeats, 1).work for repeats in record(make())) for _, make in chosen))
    # A process keeps its compiled kernels, so those for one core come from another.
    alone = subprocess.check_output([sys.executable, __file__, options.pattern, "--cores", "1", "--bare"])
    print(f"| Case | One core | {options.cores} cores | Speed-up | Busy | Most idle during |")
    print("|---|--:|--:|--:|--:|---|")
    for (name, make), serial in zip(chosen, map(int, alone.split()), strict=True):
        report(name, make(), options.cores, serial)


if __name__ == "__main__":
    main()
