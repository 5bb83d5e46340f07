"""Checks that a plan's work and memory grow no faster than the program's own operations.

Nothing runs: the arguments are address space alone, and the figures are the plan's own counts.
"""

import math
import mmap
import re

import numpy as np

from .check import load
from .program import is_dynamic

MAP_NORESERVE = 0x4000
MOST_ELEMENTS = 1 << 38
LONGEST = 200_000  # past the largest block, so that work which is repeated for each block shows
SLACK = 3  # work of one degree more grows 10 times as much


def untouched(shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
    return np.frombuffer(memory, dtype, math.prod(shape)).reshape(shape)


def counts(kernel, *arguments):
    """The operations, and the bytes of workspace and scratch; or None if those depend on computed data."""
    bound = kernel._prepare(*arguments)
    estimate = bound.estimate(bound.plan())
    if not (estimate.workspace_known and all(stage.known for stage in estimate.stages)):
        return None
    work = sum(stage.tasks + stage.arithmetic + sum(stage.products.values()) for stage in estimate.stages)
    return work, estimate.workspace + sum(stage.scratch for stage in estimate.stages)


def degree(program):
    """The most dynamic axes that one traced operation runs over, with the loops around it."""
    most, around = 0, {}
    for line in program.tensor_ir().splitlines():
        depth = len(line) - len(line.lstrip())
        axes = line.partition(" { ")[0].partition(" < ")[2].split(" < ")
        own = sum(1 + len(re.findall(r"[a-z]\w* \* [a-z]", x)) for x in axes if re.match(r"(?!\d+[,)]).", x))
        around[depth] = around.get(depth - 2, 0) + own
        most = max(most, around[depth])
    return most


def check_growth(program):
    """Gives whether the program could be checked."""
    shapes = [argument.node.shape for argument in program.arguments]
    widest = max(sum(map(is_dynamic, node.shape)) for node in program.nodes)
    if not any(is_dynamic(dim) for shape in shapes for dim in shape):
        return False
    fixed = max(math.prod(dim[0] or 1 for dim in node.shape if not is_dynamic(dim)) for node in program.nodes)
    size = min(LONGEST, int((MOST_ELEMENTS / fixed) ** (1 / widest)) // 10)
    kernel, figures = load(program), []
    for length in size, 10 * size:
        arguments = [
            untouched([length if is_dynamic(dim) else dim[0] for dim in shape], argument.node.dtype)
            for shape, argument in zip(shapes, program.arguments, strict=True)
        ]
        try:
            figures.append(counts(kernel, *arguments))
        except ValueError:  # the program ties a size to another, or to a limit
            return False
    if None in figures:
        return False
    allowed = SLACK * 10 ** degree(kernel._prepare(*arguments).program)
    for what, small, large in zip(("work", "memory"), *figures, strict=True):
        assert large <= allowed * (small + 1000), (
            f"{what} goes from {small:.3g} to {large:.3g} at ten times the size\n{program.script()}"
        )
    return True
