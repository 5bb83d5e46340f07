"""The code of the `compiler` extra's Zig against GCC's: `python benchmarks/compilers.py [PATTERN...]`.

Each case runs in two processes, which share its inputs and take turns. Both start from an empty cache, and
their results must have the same bits.
"""

import argparse
import hashlib
import multiprocessing
import os
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import convolutions
import formats
import masks
import models
import sorting
import tilewright as tw
from programs import PROGRAMS, Program
from tilewright.bench.cases import CASES, Case, Method
from tilewright.bench.workloads.workload import outputs
from tilewright.tools import allocator, units
from tilewright.tools.timing import time_calls
from tilewright.torch import accelerate

Run = Callable[[], object]
_TURN_SECONDS = 0.03
_MOST_SETTLING_CALLS, _FEW_FAULTS = 100, 200


def _operator(case: Case) -> Run:
    workload = case.workload()
    return workload.bind(workload.kernel)


def _format(name: str, tokens: int, n: int) -> Run:
    x = np.random.default_rng(0).standard_normal((tokens, 7168)).astype(tw.bfloat16)
    return partial(tw.ops.linear, x, formats.FORMATS[name](n, 7168).interleave())


def _program(program: Program) -> Run:
    return partial(torch.compile(program.function, backend="tilewright", dynamic=False), *program.inputs())


def _mask(name: str) -> Run:
    q, k, v = torch.randn(3, 1, masks.HEADS, masks.TOKENS, masks.WIDTH)
    return partial(tw.jit(masks.attend), masks.MASKS[name], q, k, v, masks.DATA)


def _convolution(name: str) -> Run:
    make, shape = convolutions.CASES[name]
    return partial(torch.compile(make().eval(), backend="tilewright"), torch.randn(shape))


def _sort(name: str, shape: tuple[int, ...]) -> Run:
    return partial(sorting.ordered, np.random.default_rng(0).standard_normal(shape, np.float32), name)


def _model(name: str, old: int, new: int) -> Run:
    options = {"max_new_tokens": new, "eos_token_id": None, "do_sample": False, "pad_token_id": 0}
    ids = torch.randint(5, 8192, (1, old))
    return partial(
        accelerate(models.load(name)).generate, ids, attention_mask=torch.ones_like(ids), **options
    )


GROUPS: dict[str, dict[str, Callable[[], Run]]] = {
    "Operators": {case.name: partial(_operator, case) for case in CASES if case.method == Method.SPEED},
    "Quantised, one token": {f"{name}-1": partial(_format, name, 1, 16384) for name in formats.FORMATS},
    "Quantised, 512 tokens": {f"{name}-512": partial(_format, name, 512, 1024) for name in formats.FORMATS},
    "Back end": {name.partition(",")[0]: partial(_program, each) for name, each in PROGRAMS.items()},
    "Masks": {name: partial(_mask, name) for name in masks.MASKS},
    "Convolutions": {name: partial(_convolution, name) for name in convolutions.CASES},
    "Sorting": {f"{name}-{shape[-1]}": partial(_sort, name, shape) for name, shape in sorting.CASES},
    "SmolLM2-135M": {
        "prompt": partial(_model, models.MODELS[0], 512, 1),
        "generation": partial(_model, models.MODELS[0], 1, 32),
    },
}


def _digest(result: object) -> str:
    digest = hashlib.sha256()
    for x in tree_leaves(outputs(result)):
        digest.update(x.flatten().view(torch.uint8).numpy().data if torch.is_tensor(x) else x.tobytes())
    return digest.hexdigest()


def _settle(run: Run) -> None:
    """Calls until few pages fault, since a forked process copies each shared page that it writes to."""
    for _ in range(_MOST_SETTLING_CALLS):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        run()
        if resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < _FEW_FAULTS:
            return


def _serve(run: Run, compiler: str, cache: str, threads: int, pipe: Connection) -> None:
    os.environ.update(CXX=compiler, TILEWRIGHT_CACHE_DIR=cache, TILEWRIGHT_KERNELS="")
    torch.set_num_threads(threads)
    tw.set_num_threads(threads)
    seconds, result = time_calls(run)
    digest = _digest(result)
    _settle(run)
    pipe.send((seconds, digest))
    while pipe.recv():
        times: list[float] = []
        while sum(times) < _TURN_SECONDS:
            times.append(time_calls(run)[0])
        pipe.send(median(times))


@contextmanager
def _process(run: Run, compiler: str, threads: int) -> Iterator[Connection]:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as cache:
        process = context.Process(target=_serve, args=(run, compiler, cache, threads, theirs))
        process.start()
        theirs.close()
        try:
            yield ours
        finally:
            process.kill()
            process.join()


def _turn(pipe: Connection) -> Any:
    pipe.send(True)
    return pipe.recv()


def compare(name: str, run: Run, compilers: list[str], threads: int, rounds: int) -> tuple[float, float]:
    """The second compiler's time over the first's: for a warm call, and for the first."""
    with ExitStack() as stack:
        pipes, firsts = [], []
        for compiler in compilers:
            pipes.append(stack.enter_context(_process(run, compiler, threads)))
            firsts.append(pipes[-1].recv())
        if firsts[0][1] != firsts[1][1]:
            sys.exit(f"{name}: the two compilers' results differ")
        times: list[list[float]] = []
        while len(times) < 3 or (len(times) < rounds and np.sum(times) < rounds / 8):
            times.append([_turn(pipe) for pipe in pipes])
    warm, first = median(b / a for a, b in times), firsts[1][0] / firsts[0][0]
    time = units.duration(median(a for a, _ in times))
    print(f"{name}: {time}, {warm:.2f}x; first call {firsts[0][0]:.1f} s, {first:.2f}x", file=sys.stderr)
    return warm, first


def _summary(ratios: dict[str, float]) -> str:
    worst = max(ratios, key=lambda name: ratios[name])
    return f"{geometric_mean(ratios.values()):.2f}x | {ratios[worst]:.2f}x (`{worst}`)"


def _zig() -> str:
    package = find_spec("ziglang")
    if package is None or package.origin is None:
        sys.exit("Zig is not installed: pip install 'tilewright[compiler]'")
    return f"{Path(package.origin).with_name('zig')} c++"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--compilers", nargs=2, metavar="CXX", help="in place of g++ and Zig")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    compilers = options.compilers or ["g++", _zig()]
    threads = tw.get_num_threads()
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    torch.set_grad_enabled(False)
    allocator.reuse_freed_memory()
    torch.compile(lambda x: x + 1, backend="tilewright")(torch.ones(1))  # imports what first calls need
    print("| Cases | Count | Time: mean | Worst | First call: mean | Worst |\n|---|--:|--:|--:|--:|--:|")
    for title, cases in GROUPS.items():
        names = [name for name in cases if any(fnmatchcase(name, x) for x in options.patterns)]
        found = {name: compare(name, cases[name](), compilers, threads, options.rounds) for name in names}
        if found:
            cells = (_summary({name: pair[i] for name, pair in found.items()}) for i in (0, 1))
            print(f"| {title} | {len(found)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
