"""Our stable sorts against NumPy's unstable ones: `python benchmarks/sorting.py`.

The items are normal random float32. NumPy sorts on one thread.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.tools import allocator
from tilewright.tools.timing import interleave

CASES = [("sort", (4_000_000,)), ("argsort", (2_000_000,)), ("sort", (25_000, 40)), ("sort", (8_000, 128))]


@tw.jit
def ordered(x: tw.Tensor, name: str) -> tw.Tensor:
    return tw.sort(x) if name == "sort" else tw.argsort(x)


def on_threads(count: int, run: Callable[[], Any]) -> Any:
    tw.set_num_threads(count)
    return run()


def report(name: str, shape: tuple[int, ...], threads: int) -> None:
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    ours, theirs = partial(ordered, x, name), partial(getattr(np, name), x)
    np.testing.assert_array_equal(ours(), theirs(kind="stable"))
    runs = {"one": partial(on_threads, 1, ours), "all": partial(on_threads, threads, ours), "numpy": theirs}
    times = (f"{timing.seconds / x.size * 1e9:.1f} ns" for timing in interleave(runs).values())
    print(f"| `{name}` | {' x '.join(f'{size:,}' for size in shape)} | {' | '.join(times)} |", flush=True)


def main() -> None:
    allocator.reuse_freed_memory()
    threads = tw.get_num_threads()
    print(f"| Function | Items | Each, on one thread | On {threads} | NumPy |\n|---|--:|--:|--:|--:|")
    for name, shape in CASES:
        report(name, shape, threads)


if __name__ == "__main__":
    main()
