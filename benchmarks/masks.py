"""Attention under each kind of mask, against compiled FlexAttention and the machine's peak.

python benchmarks/masks.py [NAME...] [--no-peer]

FlexAttention is given its block mask ready made. Our kernel's time includes working out what to skip.
"Back end" is the same call of `flex_attention`, with the same block mask, through our torch.compile back end.
"""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tilewright as tw
from tilewright.tools import allocator, machine
from tilewright.tools.timing import time_calls

HEADS, TOKENS, WIDTH = 8, 4096, 64

_generator = torch.Generator().manual_seed(0)
_starts = torch.rand(TOKENS, generator=_generator) < 1 / 300
DATA = {
    "segments": _starts.cumsum(0),
    "blocks": (torch.rand(32, 32, generator=_generator) < 0.1) | torch.eye(32, dtype=torch.bool),
    "lengths": torch.randint(128, 1024, (HEADS,), generator=_generator),
}

# Each is of the head, the query's position, the key's, and the data, in either library.
MASKS: dict[str, Callable[..., Any]] = {
    "causal": lambda h, i, j, d: j <= i,
    "window-32": lambda h, i, j, d: (j <= i) & (i - j < 32),
    "window-256": lambda h, i, j, d: (j <= i) & (i - j < 256),
    "distance": lambda h, i, j, d: abs(i - j) < 128,
    "chunks": lambda h, i, j, d: i // 256 == j // 256,
    "odd-chunks": lambda h, i, j, d: i // 200 == j // 200,
    "sinks-and-window": lambda h, i, j, d: (j <= i) & ((j < 4) | (i - j < 256)),
    "lengths": lambda h, i, j, d: j < d["lengths"][h],
    "documents": lambda h, i, j, d: (j <= i) & (d["segments"][i] == d["segments"][j]),
    "block-table": lambda h, i, j, d: d["blocks"][i // 128, j // 128],
}


def attend(mask: Callable[..., Any], q: Any, k: Any, v: Any, data: Any) -> Any:
    h, i, j = tw.arange(HEADS)[:, None, None], tw.arange(TOKENS)[:, None], tw.arange(TOKENS)
    return tw.softmax(q @ k.mT * WIDTH**-0.5, where=mask(h, i, j, data)) @ v


def report(name: str, has_peer: bool, rounds: int) -> None:
    mask, (q, k, v) = MASKS[name], torch.randn(3, 1, HEADS, TOKENS, WIDTH, generator=_generator)
    positions = torch.arange(TOKENS)
    kept = mask(torch.arange(HEADS)[:, None, None], positions[:, None], positions, DATA)
    share = kept.float().mean().item()
    peak = machine.limit("float32")
    runs: list[Callable[[], Any]] = [peak.run, partial(tw.jit(attend), mask, q, k, v, DATA)]
    torch.compiler.reset()
    blocks = create_block_mask(lambda b, h, i, j: mask(h, i, j, DATA), 1, HEADS, TOKENS, TOKENS, "cpu")
    for backend in ("tilewright", "inductor")[: 1 + has_peer]:
        runs.append(partial(torch.compile(flex_attention, backend=backend), q, k, v, block_mask=blocks))
    last = [*(x[0, -1].double() for x in (q, k, v)), kept.expand(HEADS, TOKENS, TOKENS)[-1]]
    meant = torch.nn.functional.scaled_dot_product_attention(*last)
    for run in runs[1:]:
        torch.testing.assert_close(run()[0, -1].double(), meant, rtol=0, atol=1e-5)
    times = [[time_calls(run)[0] for run in runs] for _ in range(rounds)]
    work = 4 * HEADS * TOKENS**2 * WIDTH * share
    cells = [name, f"{share:.1%}"]
    for ours in (1, 2):
        cells.append(f"{median(t[ours] for t in times) * 1e3:.1f} ms")
        cells.append(f"{median(work / peak.work * t[0] / t[ours] for t in times):.0%}")
        cells.append(f"{median(t[3] / t[ours] for t in times):.2f}x" if has_peer else "")
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MASKS), metavar="NAME")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    allocator.reuse_freed_memory()
    ratios = "Of peak, on what it keeps | Against FlexAttention"
    print(f"| Mask | Keeps | Kernel | {ratios} | Back end | {ratios} |\n|---|" + "--:|" * 7)
    for name in options.names:
        report(name, not options.no_peer, options.rounds)


if __name__ == "__main__":
    main()
