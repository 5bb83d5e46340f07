"""DeepSeek-V4-Flash's attention over a long paged cache, in bfloat16, without its projections.

python benchmarks/compressed_attention.py
"""

import re
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Annotated, Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright import Tensor, ops
from tilewright.bench.workloads.workload import normal, repeating, turns
from tilewright.tools import machine
from tilewright.tools.timing import time_calls

HEADS, SIZE, KEY, WINDOW, TOPK, PAGE = 64, 512, 128, 128, 512, 16
CASES = [(4, 2**17, 1), (128, 2**17, 1), (4, 2**17, 64), (4, 2**20, 64), (128, 2**20, 64)]  # ratio, old, new


class Compressor(NamedTuple):
    kv: Annotated[Tensor, "t ..."]
    gate: Annotated[Tensor, "t ..."]
    bias: Tensor
    tails: Tensor
    cache: Annotated[Tensor, "pages ..."]


@tw.jit(dynamic="t pages width")
def attention(
    q: Annotated[Tensor, "t h d"],
    kv: Annotated[Tensor, "t d"],
    sinks: Tensor,
    recent: Tensor,
    pooled: Compressor,
    indexer: tuple[Compressor, Annotated[Tensor, "t h key"], Annotated[Tensor, "t h"]] | None,
    slots: Tensor,
    starts: Tensor,
    lengths: Tensor,
    table: Annotated[Tensor, "1 width"],
) -> Any:
    batch: dict[str, Any] = {"cu_seqlens_q": starts, "seqlens_k": lengths}
    paging, indices = {**batch, "block_table": table, "ratio": len(pooled.bias)}, None
    for own in [pooled] if indexer is None else [pooled, indexer[0]]:
        entries = ops.compress(*own[:3], overlap=indexer is not None, tails=own.tails, slots=slots, **batch)
        ops.store_entries(entries, own.cache, **paging)
    if indexer is not None:
        indices = ops.compressed_indexer(indexer[1], indexer[0].cache, indexer[2], topk=TOPK, **paging)
    options = {"window": WINDOW, "indices": indices, "sinks": sinks, "recent": recent, "slots": slots}
    return ops.compressed_attention(q, kv, pooled.cache, **options, **paging)


def report(ratio: int, length: int, new: int) -> None:
    is_sparse, entries = ratio == 4, length // ratio
    pages, seen = entries // PAGE, WINDOW + (TOPK if is_sparse else entries)
    read = 2 * (seen * SIZE + is_sparse * entries * KEY)
    # Calls take turns on enough requests for their caches to come from memory.
    requests = min(turns(read), turns(2 * entries * (SIZE + KEY)) * 4) if new == 1 else 1
    random = partial(normal, 0, dtype="bfloat16")

    def compressor(size: int) -> Compressor:
        rows, channels = (ratio * 2, size * 2) if is_sparse else (ratio, size)
        inputs = random((new, channels)), random((new, channels)), normal(1, (ratio, channels), "float32")
        pools: Any = random((1, rows, 2 * channels)), repeating(2, (requests * pages, PAGE, size), "bfloat16")
        return Compressor(*inputs, *pools)  # type: ignore[arg-type]

    indexer = (compressor(KEY), random((new, HEADS, KEY)), random((new, HEADS))) if is_sparse else None
    fixed: tuple[Any, ...] = (
        random((new, HEADS, SIZE)),
        random((new, SIZE)),
        random((HEADS,)),
        random((1, WINDOW, SIZE)),
    )
    fixed = *fixed, compressor(SIZE), indexer, np.array([0]), np.array([0, new])
    tables = np.random.default_rng(0).permutation(requests * pages).reshape(requests, 1, pages)
    calls: list[Any] = [(*fixed, np.array([length - i % ratio]), table) for i, table in enumerate(tables)]

    def run() -> None:
        for arguments in calls:
            attention(*arguments)

    operations = 2 * new * HEADS * (2 * seen * SIZE + is_sparse * entries * KEY)
    work: dict[machine.Resource, float] = {"bfloat16": operations, "memory": read}
    limits = {resource: machine.limit(resource) for resource in work}
    contenders: dict[str, Callable[[], object]] = {name: limit.run for name, limit in limits.items()}
    run()
    rounds = [
        {who: time_calls(call)[0] for who, call in (contenders | {"ours": run}).items()} for _ in range(5)
    ]
    shares = {
        name: median(amount * requests / limits[name].work * each[name] / each["ours"] for each in rounds)
        for name, amount in work.items()
    }
    tightest = max(shares, key=shares.__getitem__)
    seconds = median(each["ours"] for each in rounds) / requests
    cells = "Sparse" if is_sparse else "Dense", f"{length:,}", str(new), f"{seconds * 1e3:.2f} ms"
    (workspace,) = re.findall(r"^ *workspace +([^;\n]*)", str(attention.explain(*calls[0])), re.MULTILINE)
    print("|", " | ".join([*cells, f"{shares[tightest]:.0%} {tightest}", workspace]), "|", flush=True)


if __name__ == "__main__":
    print("| Form | Tokens | New | Time | Of limit | Workspace |\n|---|--:|--:|--:|--:|--:|")
    for case in CASES:
        report(*case)
