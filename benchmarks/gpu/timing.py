"""Checks and times a workload, beside PyTorch and the device's limits."""

import functools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from .checking import load_library
from .comparing import mistake, spoil
from .workloads import WORKLOADS, Formula

Call = Callable[[], object]
_SQUARE = 8192


def _arguments(name: str, device: str) -> dict[str, Any]:
    torch.manual_seed(0)
    with torch.device(device):
        return WORKLOADS[name].arguments()


arguments = functools.cache(_arguments)


@functools.cache
def _reference(name: str, device: str) -> torch.Tensor:
    wide = (
        x.double() if torch.is_tensor(x) and x.is_floating_point() else x
        for x in _arguments(name, device).values()
    )
    return WORKLOADS[name].reference(*wide)


def check(name: str, kernel: Callable[..., Any], device: str) -> str | None:
    results = kernel(**_arguments(name, device))
    first = results[0] if isinstance(results, tuple) else results
    found = mistake(first, _reference(name, device))
    spoil(first)
    return found


@functools.cache
def _peers(name: str, device: str, compiles: bool) -> tuple[dict[str, Formula], dict[str, str]]:
    """Those that run, and why the others do not."""
    peer, working, broken = WORKLOADS[name].peer, {}, {}
    peers = {"eager": peer(lambda formula: formula)}
    peers |= {"torch.compile": peer(partial(torch.compile, dynamic=False))} if compiles else {}
    for label, formula in peers.items():
        try:
            formula(*_arguments(name, device).values())
            working[label] = formula
        except RuntimeError as error:
            broken[label] = str(error)[:500]
    return working, broken


def prepare(name: str, compiles: bool) -> dict[str, Any]:
    """What may go on while other processes use the device."""
    _, broken = _peers(name, "cuda", compiles)
    torch.cuda.empty_cache()
    if broken:  # perhaps for want of the memory that those hold
        _peers.cache_clear()
    return {}


def _seconds(call: Call, repeats: int, device: str) -> float:
    """On the host's clock, so launching counts."""
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def _rounds(calls: Mapping[str, Call], count: int, device: str) -> list[dict[str, float]]:
    first = {name: min(_seconds(call, 1, device) for _ in range(2)) for name, call in calls.items()}
    repeats = {name: max(round(0.01 / seconds), 1) for name, seconds in first.items()}
    return [
        {name: _seconds(call, repeats[name], device) for name, call in calls.items()} for _ in range(count)
    ]


def _kernel_seconds(call: Call, repeats: int = 3) -> dict[str, float]:
    """On the GPU's clock, for each kernel. Once the profiler has run, this process may launch more slowly."""
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        for _ in range(repeats):
            call()
        torch.cuda.synchronize()
    seconds = defaultdict[str, float](float)
    for event in profile.key_averages():
        if event.device_time_total:
            seconds[event.key[:80]] += event.device_time_total / repeats * 1e-6
    return dict(seconds)


def measure(name: str, folder: Path) -> dict[str, Any]:
    """One schedule, alone."""
    kernel = load_library(folder)
    found = check(name, kernel, "cuda")
    call = partial(kernel, **arguments(name, "cuda"))
    seconds = statistics.median(times["own"] for times in _rounds({"own": call}, 3, "cuda"))
    return {"seconds": seconds, "kernels": _kernel_seconds(call)} | ({"error": found} if found else {})


def compare(name: str, kernel: Callable[..., Any], device: str, compiles: bool) -> dict[str, Any]:
    """Medians of interleaved rounds. The limits are a large product and a large copy."""
    workload, given, (peers, broken) = (
        WORKLOADS[name],
        arguments(name, device),
        _peers(name, device, compiles),
    )
    square = torch.randn(_SQUARE, _SQUARE, dtype=torch.bfloat16, device=device)
    block = torch.randn(1 << 28, device=device)
    calls: dict[str, Call] = {"own": partial(kernel, **given)}
    calls |= {label: partial(peer, *given.values()) for label, peer in peers.items()}
    rounds = _rounds(calls | {"product": partial(torch.mm, square, square.T), "copy": block.clone}, 7, device)
    flops, moved = 2 * _SQUARE**3, 2 * block.nbytes

    def median(figure: Callable[[dict[str, float]], float]) -> float:
        return statistics.median(map(figure, rounds))

    def floor(times: dict[str, float]) -> float:
        return max(workload.flops / flops * times["product"], workload.bytes / moved * times["copy"])

    return {
        "seconds": {label: statistics.median(times[label] for times in rounds) for label in calls},
        "speed over": {x: statistics.median(times[x] / times["own"] for times in rounds) for x in peers},
        "peers that failed": {label: {"error": error} for label, error in broken.items()},
        "share of the limit": median(lambda times: floor(times) / times["own"]),
        "limits": {
            "flops": median(lambda x: flops / x["product"]),
            "bytes": median(lambda x: moved / x["copy"]),
        },
        "kernels": {label: _kernel_seconds(call, 1) for label, call in calls.items() if device == "cuda"},
    }


def compare_library(name: str, folder: Path, compiles: bool) -> dict[str, Any]:
    return compare(name, load_library(folder), "cuda", compiles)


def table_row(name: str, figures: Mapping[str, Any]) -> str:
    speeds = (figures["speed over"].get(peer) for peer in ("eager", "torch.compile"))
    cells = [
        f"{figures['seconds']['own'] * 1e6:,.0f} \N{MICRO SIGN}s",
        f"{figures['share of the limit']:.0%}",
    ]
    cells += [f"{speed:.2f}\N{MULTIPLICATION SIGN}" if speed else "" for speed in speeds]
    return f"| {name} | {' | '.join(cells)} |"


TABLE_HEAD = (
    "| Operator | Time | Of the limit | Over eager | Over `torch.compile` |\n|---|---:|---:|---:|---:|"
)
