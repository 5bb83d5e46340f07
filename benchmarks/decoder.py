"""What a model's layers cost to compile and to call: `python benchmarks/decoder.py [ROUNDS]`.

The step has SmolLM2-135M's sizes, in bfloat16. Each compilation is in a new process, from an empty cache.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, cast

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright import Tensor

LAYERS, WIDTH, INNER, GROUPS, HEAD, KEYS = 24, 576, 1536, 3, 64, 64


class Layer(NamedTuple):
    attention_norm: Tensor
    q: Tensor
    k: Tensor
    v: Tensor
    o: Tensor
    mlp_norm: Tensor
    gate: Tensor
    up: Tensor
    down: Tensor
    keys: Annotated[Tensor, "s g d"]
    values: Annotated[Tensor, "s g d"]


def decode(x: Tensor, p: Layer, frequencies: Tensor) -> Tensor:
    """The tokens are the last of the cache."""
    tokens, length = x.shape[0], p.keys.shape[0]
    at = tw.arange(tokens) + (length - tokens)
    h = tw.ops.rms_norm(x, p.attention_norm)
    q = tw.ops.rope((h @ p.q.T).reshape(tokens, WIDTH // HEAD, HEAD), at, frequencies, layout="half").astype(
        x.dtype
    )
    p.keys[at] = tw.ops.rope((h @ p.k.T).reshape(tokens, GROUPS, HEAD), at, frequencies, layout="half")
    p.values[at] = (h @ p.v.T).reshape(tokens, GROUPS, HEAD)
    heard = tw.ops.attention(q, p.keys, p.values, scale=HEAD**-0.5)
    x = (x + heard.reshape(tokens, WIDTH) @ p.o.T).astype(x.dtype)
    h = tw.ops.rms_norm(x, p.mlp_norm)
    return cast(Tensor, x + (tw.silu(h @ p.gate.T) * (h @ p.up.T)).astype(x.dtype) @ p.down.T).astype(x.dtype)


def bound_step(layers: int, as_kernel: bool, dynamic: str) -> Callable[[Any], Any]:
    layer = tw.jit(decode) if as_kernel else decode

    @tw.jit(dynamic=dynamic)
    def step(x: Annotated[Tensor, "t c"], weights: list[Layer], frequencies: Tensor) -> Tensor:
        for p in weights:
            x = layer(x, p, frequencies)
        return x

    square, narrow, wide, cache = (WIDTH, WIDTH), (GROUPS * HEAD, WIDTH), (INNER, WIDTH), (KEYS, GROUPS, HEAD)
    shapes = [(WIDTH,), square, narrow, narrow, square, (WIDTH,), wide, wide, wide[::-1], cache, cache]
    weights = [Layer._make(np.zeros(shape, ml_dtypes.bfloat16) for shape in shapes) for _ in range(layers)]
    return step.bind(weights=weights, frequencies=np.ones(HEAD // 2, np.float64))


def tokens(count: int) -> Any:
    return np.zeros((count, WIDTH), ml_dtypes.bfloat16)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def first_call(layers: int, as_kernel: bool, dynamic: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--once", str(layers), str(int(as_kernel)), dynamic]
        return float(
            subprocess.check_output(
                command, env={**os.environ, "TILEWRIGHT_CACHE_DIR": cache, "TILEWRIGHT_KERNELS": ""}
            )
        )


def main(rounds: int) -> None:
    print(f"| Tokens | One layer | {LAYERS} calls of a function | {LAYERS} calls of a kernel |")
    print("|---|--:|--:|--:|")
    for name, dynamic in ("One", "s"), ("Dynamic", "s t"):
        forms = (1, False), (LAYERS, False), (LAYERS, True)
        one, *many = zip(
            *([first_call(*form, dynamic) for form in forms] for _ in range(rounds)), strict=True
        )
        ratios = [statistics.median(np.divide(times, one)) for times in many]
        print(f"| {name} | {statistics.median(one):.1f} s | {ratios[0]:.2f}x | {ratios[1]:.2f}x |")

    step, none = bound_step(LAYERS, True, "s t"), tokens(0)
    overhead = statistics.median(seconds(lambda: step(none)) for _ in range(2000))
    print(f"\nA bound call on no tokens, which sets up every launch, takes {1e6 * overhead:.1f} us.")


def once(layers: int, as_kernel: bool, dynamic: str) -> None:
    step = bound_step(layers, as_kernel, dynamic)
    print(seconds(lambda: step(tokens(1))))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        once(int(sys.argv[2]), sys.argv[3] == "1", sys.argv[4])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 5)
