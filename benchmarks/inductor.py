"""The torch.compile back end against Inductor: `python benchmarks/inductor.py [PATTERN]`.

Prints the table of docs/performance.md. Each result is checked against float64 first.
"""

import sys
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import tilewright as tw
from programs import PROGRAMS
from tilewright.tools import machine, units
from tilewright.tools.timing import interleave


def check(name: str, found: object, exact: object, eager: object) -> None:
    """No further from float64 than a few roundings, beyond what eager is."""
    for ours, right, theirs in zip(*map(tree_leaves, (found, exact, eager)), strict=True):
        if ours.is_floating_point():
            allowed = 8 * torch.finfo(ours.dtype).eps * right.abs().max() + 2 * (theirs - right).abs().max()
            is_right = (ours - right).abs().max() <= allowed
        else:
            is_right = (ours != right).float().mean() <= 1e-3 + 2 * (theirs != right).float().mean()
        if not is_right:
            sys.exit(f"{name} gave a wrong result")


def alternation() -> float:
    """The time of PyTorch's operations and our kernels in turn, over the sum of their times apart."""
    x, weight = torch.randn(512, 2048), torch.randn(2048)

    def theirs() -> object:
        return torch.sigmoid(x)

    def ours() -> object:
        return tw.ops.rms_norm(x, weight)

    ours()
    times = interleave({"theirs": theirs, "ours": ours, "both": lambda: (theirs(), ours())})
    rounds = zip(times["theirs"].rounds, times["ours"].rounds, times["both"].rounds, strict=True)
    return median(both / (a + b) for a, b, both in rounds)


def measure(name: str, program: Callable[..., Any], arguments: list[torch.Tensor]) -> float:
    torch.compiler.reset()
    runs = {
        "ours": partial(torch.compile(program, backend="tilewright", dynamic=False), *arguments),
        "inductor": partial(torch.compile(program, dynamic=False), *arguments),
        "eager": partial(program, *arguments),
    }
    exact = program(*(x.double() if x.is_floating_point() else x for x in arguments))
    check(name, runs["ours"](), exact, runs["eager"]())
    runs["inductor"]()
    times = interleave(runs)
    ratios = [times[peer].ratio_to(times["ours"]) for peer in ("inductor", "eager")]
    print(
        "|",
        " | ".join([name, units.duration(times["ours"].seconds), *map(units.speedup, ratios)]),
        "|",
        flush=True,
    )
    return ratios[0]


@torch.no_grad()
def main(pattern: str = "") -> None:
    tw.set_num_threads(torch.get_num_threads())
    torch.manual_seed(0)
    print(f"{machine.describe()}, PyTorch {torch.__version__}\n")
    print("| Program | Time | Against Inductor | Against eager |\n|---|--:|--:|--:|")
    ratios = [measure(name, program, make()) for name, (program, make) in PROGRAMS.items() if pattern in name]
    print(f"\nGeometric mean against Inductor: {geometric_mean(ratios):.2f}x; the least: {min(ratios):.2f}x")
    print(f"Alternating with PyTorch takes {alternation():.2f} of the sum of the parts")


if __name__ == "__main__":
    main(*sys.argv[1:])
