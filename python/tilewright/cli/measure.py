"""The ways in which the benchmark measures a workload."""

import functools
import importlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median
from types import ModuleType

import tilewright as tw
from tilewright.cli import machine
from tilewright.cli.errors import CommandError
from tilewright.cli.timing import interleave
from tilewright.cli.workloads.workload import Workload

OURS, EAGER, COMPILED = "Tilewright", "PyTorch eager", "torch.compile"


@dataclass(frozen=True)
class Peer:
    seconds: float
    speedup: float  # ours over theirs


@dataclass(frozen=True)
class Result:
    seconds: float
    error: float
    resource: machine.Resource | None = None
    share_of_limit: float | None = None
    extra_bytes: int | None = None
    peers: dict[str, Peer] = field(default_factory=dict)
    baselines: dict[str, Peer] = field(default_factory=dict)


def load_torch() -> ModuleType | None:
    """PyTorch, set for inference on as many threads as we use; or None if it is not installed."""
    if importlib.util.find_spec("torch") is None:
        return None
    torch = importlib.import_module("torch")
    torch.set_num_threads(tw.get_num_threads())
    torch.set_grad_enabled(False)
    return torch


def compiled_peer(workload: Workload, torch: ModuleType) -> Callable[..., object]:
    if workload.peer is None:
        raise CommandError("it has no form in PyTorch")
    torch.compiler.reset()  # variants share their code, and would exhaust its allowance of recompilations
    compiled: Callable[..., object] = torch.compile(workload.peer(torch), dynamic=False, fullgraph=True)
    return compiled


def speed(
    workload: Workload,
    torch: ModuleType | None,
    baselines: Mapping[str, Workload],
    *,
    numpy_arguments: bool = False,
) -> Result:
    """Warm calls, in turn with the peers, with other kernels of ours and with the probes of the limits."""
    tensors = workload.tensors(torch) if torch else ()
    arguments = workload.arguments if numpy_arguments or not torch else tensors
    ours = functools.partial(workload.kernel, *arguments)
    workload.check(OURS, ours())

    others = {
        name: functools.partial(other.kernel, *(other.tensors(torch) if torch else other.arguments))
        for name, other in baselines.items()
    }
    for name, other in baselines.items():
        other.check(name, others[name]())

    peers: dict[str, Callable[[], object]] = {}
    if torch and workload.peer:
        peers[EAGER] = functools.partial(workload.peer(torch), *tensors)
        peers[COMPILED] = functools.partial(compiled_peer(workload, torch), *tensors)
    for name, run in peers.items():
        try:
            run()
        except RuntimeError as error:
            raise CommandError(f"{name} failed: {str(error).strip().splitlines()[0]}") from error

    limits = {resource: machine.limit(resource) for resource in workload.work}
    probes: dict[str, Callable[[], object]] = {resource: limit.run for resource, limit in limits.items()}
    timings = interleave({**probes, OURS: ours, **others, **peers})
    for name in peers:
        workload.check(name, timings[name].result, peer=True)
    mine = timings[OURS]
    shares = {name: limit.share(timings[name], workload.work[name], mine) for name, limit in limits.items()}
    tightest = max(shares, key=lambda name: shares[name], default=None)

    def compared(names: Iterable[str]) -> dict[str, Peer]:
        return {name: Peer(timings[name].seconds, timings[name].ratio_to(mine)) for name in names}

    return Result(
        seconds=mine.seconds,
        error=workload.check(OURS, mine.result),
        resource=tightest,
        share_of_limit=shares[tightest] if tightest else None,
        peers=compared(peers),
        baselines=compared(others),
    )


def first_call(case: str, torch: ModuleType | None, *, warm: bool) -> Result:
    """The first call in a new process: the median of three for us, and one for the slow torch.compile."""

    def once(who: str) -> Result:
        with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as cache:
            if warm:
                _in_new_process(case, who, cache)
            return _in_new_process(case, who, cache)

    runs = [once(OURS) for _ in range(3)]
    seconds = median(run.seconds for run in runs)
    peers = {COMPILED: once(COMPILED).seconds} if torch else {}
    return Result(
        seconds=seconds,
        error=max(run.error for run in runs),
        peers={name: Peer(theirs, theirs / seconds) for name, theirs in peers.items()},
    )


def peak_memory(case: str) -> Result:
    """In a new process, whose pools hold nothing yet: the memory of one call, and the time of the next.

    The peers would not fit in memory.
    """
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as cache:
        return _in_new_process(case, OURS, cache, calls=2)


def _in_new_process(case: str, who: str, cache: str, calls: int = 1) -> Result:
    child = subprocess.run(
        [sys.executable, "-m", "tilewright.cli.child", case, who, str(tw.get_num_threads()), str(calls)],
        env={**os.environ, "TILEWRIGHT_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache},
        capture_output=True,
        text=True,
        check=False,
    )
    if child.returncode != 0:
        last_words = child.stderr.strip().rpartition("\n")[2].removeprefix("error: ")
        raise CommandError(f"{who} failed in a new process: {last_words or f'status {child.returncode}'}")
    return Result(**json.loads(child.stdout.splitlines()[-1]))
