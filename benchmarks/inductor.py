"""The torch.compile back end against PyTorch's own: `python benchmarks/inductor.py [PATTERN]`.

Prints the table of docs/performance.md. The peers are eager, Inductor, and Inductor with freezing for a
program with weights, each in its fastest form. Each result of ours is checked against float64.
"""

import sys
from statistics import geometric_mean, median

import torch
from torch.utils._pytree import tree_leaves

import tilewright as tw
from programs import PROGRAMS, Program
from tilewright.bench import functions
from tilewright.tools import allocator, machine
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


def measure(name: str, program: Program) -> float:
    """Prints a row, and returns our speed-up over the best peer."""
    function, arguments = program.function, program.inputs()
    ours = torch.compile(function, backend="tilewright", dynamic=False)
    race = functions.race(ours, function, arguments, torch, weights=program.weights)
    exact = function(*(x.double() if x.is_floating_point() else x for x in arguments))
    check(name, ours(*arguments), exact, function(*arguments))
    print("|", " | ".join([name, *race.cells()]), "|", flush=True)
    return race.speedup


@torch.no_grad()
def main(pattern: str = "") -> None:
    if not any(pattern in name for name in PROGRAMS):
        sys.exit(f"no program matches {pattern!r}; the programs are {', '.join(PROGRAMS)}")
    tw.set_num_threads(torch.get_num_threads())
    torch.manual_seed(0)
    print(f"{machine.describe()}, PyTorch {torch.__version__}\n")
    allocator.reuse_freed_memory()
    print(f"| Program | {' | '.join(functions.HEADINGS)} |\n|---|{'--:|' * len(functions.HEADINGS)}")
    ratios = [measure(name, program) for name, program in PROGRAMS.items() if pattern in name]
    print(f"\nGeometric mean against the best: {geometric_mean(ratios):.2f}x; the least: {min(ratios):.2f}x.")
    print(f"Calls that alternate with PyTorch's take {alternation():.2f} times the sum of their parts.")


if __name__ == "__main__":
    main(*sys.argv[1:])
