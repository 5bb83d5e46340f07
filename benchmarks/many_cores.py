"""Simulates the task graphs of our operators on a larger machine: `python benchmarks/many_cores.py [PATTERN]`.

Each call is planned for that many cores, and run here on one thread, which times every task. The tasks are
then laid out on idle workers as soon as what they wait for has ended. It leaves out what cores share: caches,
memory bandwidth, and the clock rate.
"""

import heapq
import itertools
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

# PyTorch's OpenMP then gives a call one thread, however many it asks for.
os.environ["OMP_THREAD_LIMIT"] = "1"

import torch

from tilewright import _core
from tilewright.tools import recording

HAND_OVER = 1000  # nanoseconds from the end of a task until another core starts one that waited for it
RUNS = 3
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


class Tasks:
    """The tasks of a traced call, as nodes from `first` on."""

    def __init__(self, call: _core.TracedCall) -> None:
        self._graphs = call.graphs
        self._children: dict[object, list[int]] = defaultdict(list)
        for number, graph in enumerate(self._graphs):
            self._children[graph.parent].append(number)
        self.first = Node()
        self._span(self.first, None, call.end - call.start, 0)

    def _span(self, start: Node, place: object, time: int, stage: int) -> Node:
        """A task's own time, and then the graphs that it runs. Gives its end."""
        inner = self._children.get(place, [])
        time -= sum(self._graphs[number].end - self._graphs[number].start for number in inner)
        last = Node(max(time, 1), stage).after(start)
        for number in inner:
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
                place = (number, position, index)
                own.append(
                    self._span(begin, place, task.end - task.start, launch.stage)
                )
            ends.append(own)
            wholes.append(Node().after(ready, *own, *(wholes[earlier] for earlier in fed_by)))
        return Node().after(start, *wholes)


@dataclass
class Outcome:
    work: int = 0  # nanoseconds
    time: int = 0
    idle: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # by the stage that ran then


def simulate(call: _core.TracedCall, cores: int) -> Outcome:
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

    release(Tasks(call).first, -HAND_OVER)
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


def model_step(config: Any, old: int, new: int) -> Callable[[], object]:
    """Of `new` tokens, after a prompt of `old`."""
    models: Any = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = models.from_config(config, dtype=torch.bfloat16)
    for tensor in (*model.to_empty(device="cpu").parameters(), *model.buffers()):
        tensor.fill_(0.01)
    model, ids = accelerate(model.eval()), torch.zeros(1, max(old, new), dtype=torch.int64)
    cache = model(ids[:, :old], logits_to_keep=1).past_key_values if old else None
    return lambda: model(ids[:, :new], past_key_values=cache, logits_to_keep=1)


def calls() -> Iterator[tuple[str, Callable[[], Callable[[], object]]]]:
    for case in select(""):
        if case.method == Method.SPEED and not case.name.startswith(LEFT_OUT):
            yield case.name, lambda make=case.workload: (workload := make()).bind(workload.kernel)  # type: ignore[misc]
    shared = {"num_hidden_layers": 2, "vocab_size": 8192, "pad_token_id": 0, "eos_token_id": 1}
    llama = transformers.LlamaConfig(intermediate_size=14336, num_key_value_heads=8, **shared)
    ling = transformers.BailingHybridConfig(layer_group_size=2, num_experts=32, first_k_dense_replace=0, **shared)
    yield "llama-decode", partial(model_step, llama, 1024, 1)
    yield "llama-prefill", partial(model_step, llama, 0, 512)
    yield "ling-decode", partial(model_step, ling, 1024, 1)


def measure(run: Callable[[], object], cores: int) -> tuple[int, int, str]:
    """The work and the time of the quickest of a few runs, and where the cores idle most."""
    run()
    results = []
    for _ in range(RUNS):
        with recording.record() as recorded:
            run()
        outcomes = [(call.plan, simulate(call, cores)) for call in recorded.calls or ()]
        idle, name = max(
            (time, plan.stages[stage].name) for plan, each in outcomes for stage, time in each.idle.items()
        )
        time = sum(each.time for _, each in outcomes)
        results.append((sum(each.work for _, each in outcomes), time, f"{name}, {idle / time:.0%}"))
    return min(results, key=lambda result: result[1])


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
        return print(*(measure(make(), 1)[0] for _, make in chosen))
    # A process keeps its compiled kernels, so those for one core come from another.
    alone = subprocess.check_output([sys.executable, __file__, options.pattern, "--cores", "1", "--bare"])
    print(f"| Case | One core | {options.cores} cores | Speed-up | Busy | Most idle during |")
    print("|---|--:|--:|--:|--:|---|")
    for (name, make), serial in zip(chosen, map(int, alone.split()), strict=True):
        work, time, worst = measure(make(), options.cores)
        times = (units.duration(nanoseconds / 1e9) for nanoseconds in (serial, time))
        cells = name, *times, f"{serial / time:.0f}x", f"{work / time / options.cores:.0%}", worst
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
