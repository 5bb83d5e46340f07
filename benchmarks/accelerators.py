"""Times the library's operators on an accelerator, beside PyTorch's own kernel where it has one.

Usage: python benchmarks/accelerators.py [--device cuda] [PATTERN]
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

import torch
from torch.nn import functional

import tilewright as tw
from tilewright import Tensor


@tw.jit(dynamic="t")
def softmax(x: Annotated[Tensor, "t n"]) -> Tensor:
    return tw.softmax(x, axis=-1).astype(x.dtype)


@tw.jit(dynamic="t")
def dense(x: Annotated[Tensor, "t k"], w: Annotated[Tensor, "n k"], bias: Annotated[Tensor, "n"]) -> Tensor:
    return tw.gelu(x @ w.T + bias).astype(x.dtype)


class Workload(NamedTuple):
    name: str
    call: partial[Any]
    flops: float  # on the matrix unit
    bytes: float  # each input read once, and each result written once
    peer: Callable[[], object] | None = None


def workloads(device: str) -> Iterator[Workload]:
    """At the widths of DeepSeek-V3.2 and Ling-3.0, in bfloat16."""

    def random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return torch.randn(shape, dtype=dtype, device=device)

    x, weight = random(16384, 7168), random(7168)
    peer: Callable[[], object] = partial(functional.rms_norm, x, (7168,), weight, 1e-6)
    yield Workload("rms_norm, 16,384 tokens", partial(tw.ops.rms_norm, x, weight), 0, 2 * x.nbytes, peer)
    yield Workload("softmax, 16,384 rows", partial(softmax, x), 0, 2 * x.nbytes, partial(x.softmax, -1))

    w, bias = random(18432, 7168) / 85, random(18432)
    for tokens in (4096, 1):
        x = random(tokens, 7168)
        peer = partial(lambda x: functional.gelu(functional.linear(x, w, bias)), x)
        moved = x.nbytes + w.nbytes + tokens * bias.nbytes
        yield Workload(
            f"linear and GELU, {tokens:,} tokens",
            partial(dense, x, w, bias),
            2 * tokens * w.numel(),
            moved,
            peer,
        )

    for tokens, keys in ((8192, 8192), (1, 131072)):
        q, k, v = random(tokens, 32, 128), random(keys, 8, 128), random(keys, 8, 128)
        query, key, value = (x.transpose(0, 1).contiguous()[None] for x in (q, k, v))
        peer = partial(
            functional.scaled_dot_product_attention, query, key, value, is_causal=tokens > 1, enable_gqa=True
        )
        flops, moved = 4 * q.numel() * (keys - (tokens - 1) / 2), 2 * (q.nbytes + k.nbytes)
        yield Workload(
            f"attention, {tokens:,} queries, {keys:,} keys",
            partial(tw.ops.attention, q, k, v),
            flops,
            moved,
            peer,
        )

    k, kv = random(131072, 128), random(131072, 576)
    for tokens in (1024, 1):
        q, weights = random(tokens, 64, 128), random(tokens, 64, dtype=torch.float32)
        flops, moved = 2 * q.numel() * (len(k) - (tokens - 1) / 2), q.nbytes + k.nbytes
        yield Workload(
            f"indexer, {tokens:,} queries", partial(tw.ops.lightning_indexer, q, k, weights), flops, moved
        )
    for tokens in (1024, 1):
        q, rows = (
            random(tokens, 128, 576),
            torch.randint(len(kv), (tokens, 2048), dtype=torch.int32, device=device),
        )
        flops, moved = 2 * tokens * 128 * 2048 * (576 + 512), 2 * q.nbytes + min(rows.numel(), len(kv)) * 1152
        call = partial(tw.ops.sparse_attention, q, kv, rows, scale=0.07)
        yield Workload(f"sparse attention, {tokens:,} queries", call, flops, moved)

    def kda_inputs(tokens: int) -> list[torch.Tensor]:
        decay = -random(tokens, 32, 128, dtype=torch.float32).exp() / 20
        return [*(random(tokens, 32, 128) for _ in "qkv"), decay, random(tokens, 32).sigmoid()]

    inputs = kda_inputs(4096)
    yield Workload("KDA, 4,096 tokens", partial(tw.ops.kda, *inputs), 0, 6 * inputs[0].nbytes)
    states, slots = random(64, 32, 128, 128, dtype=torch.float32), torch.arange(64, device=device).int()
    yield Workload(
        "KDA step, 64 requests",
        partial(tw.ops.kda_step, *kda_inputs(64), states, slots),
        0,
        2 * states.nbytes,
    )


def seconds(device: str, call: Callable[[], object], repeats: int = 10) -> float:
    """On the host's clock, so launching counts."""
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def measure(device: str, workload: Workload) -> tuple[float, float, float | None]:
    """Its time, its share of the limit, and its speed over the peer's: medians of interleaved rounds."""
    square, block = (
        torch.randn(8192, 8192, dtype=torch.bfloat16, device=device),
        torch.randn(1 << 28, device=device),
    )
    calls: list[Callable[[], object]] = [workload.call, partial(torch.mm, square, square.T), block.clone]
    if workload.peer:
        calls.append(workload.peer)
    rounds = [[seconds(device, call) for call in calls] for _ in range(8)][1:]
    shares = [
        max(workload.flops / (2 * 8192**3) * product, workload.bytes / (2 * block.nbytes) * copy) / own
        for own, product, copy, *_ in rounds
    ]
    speedup = statistics.median(times[3] / times[0] for times in rounds) if workload.peer else None
    return statistics.median(times[0] for times in rounds), statistics.median(shares), speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--device", default="cuda", choices=["cuda", "npu"])
    options = parser.parse_args()
    print(f"{torch.get_device_module(options.device).get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Operator | Time | Of the limit | Speed over PyTorch's |\n|---|---:|---:|---:|")
    for workload in workloads(options.device):
        if options.pattern in workload.name:
            own, share, speedup = measure(options.device, workload)
            against = f"{speedup:.2f}\N{MULTIPLICATION SIGN}" if speedup else ""
            print(
                f"| {workload.name} | {own * 1e6:,.0f} \N{MICRO SIGN}s | {share:.0%} | {against} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
