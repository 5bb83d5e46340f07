"""The benchmark's cases. A new operator adds a workload, and a row here."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from tilewright.bench.errors import BenchError
from tilewright.bench.workloads import attention, dense, indexer, kda, layer, linear, moe, paged
from tilewright.bench.workloads.workload import Workload


class Method(Enum):
    SPEED = auto()  # on PyTorch's tensors, if it is installed
    SPEED_ON_NUMPY = auto()
    SPEED_ON_PYTORCH = auto()
    COLD_START = auto()
    WARM_START = auto()
    MEMORY = auto()


@dataclass(frozen=True)
class Case:
    name: str
    description: str
    workload: Callable[[], Workload]
    method: Method = Method.SPEED
    # Another way to do it in Tilewright, with its name, to be timed in the same rounds.
    baseline: tuple[str, Callable[[], Workload]] | None = None


def _variant(name: str, **changes: Any) -> Case:
    return Case(
        f"variant-{name}",
        f"indexer, 32 queries, 16,384 keys, {name}",
        partial(indexer.workload, 32, 16384, **changes),
    )


KEYS = 131072
_decode = partial(indexer.workload, 1, KEYS)
_linear = partial(linear.workload, outputs=16384, features=7168, check_every=43)

# Unless a row says otherwise, the indexer is bfloat16 with 64 heads of 128, relu, sum and top 2048.
# Paged caches have shuffled pages of 64, and attention has 128 heads of 576.
CASES = (
    Case("indexer-decode", "1 query, 131,072 keys", _decode),
    Case("indexer-prefill", "128 queries, 16,384 keys", partial(indexer.workload, 128, 16384)),
    Case(
        "indexer-memory",
        "1,024 queries, 131,072 keys",
        partial(indexer.workload, 1024, 131072, check_every=93),
        Method.MEMORY,
    ),
    *(
        Case(
            f"paged-indexer-{requests}",
            f"batch of {requests}, 131,072 keys each",
            partial(paged.indexer, requests, KEYS),
            baseline=("unpaged", partial(paged.unpaged_indexer, requests, KEYS)),
        )
        for requests in (1, 4)
    ),
    Case(
        "paged-indexer-int8",
        "batch of 1, 131,072 keys, int8",
        partial(paged.indexer, 1, KEYS, "int8"),
        baseline=("bfloat16", partial(paged.indexer, 1, KEYS)),
    ),
    *(
        Case(
            f"sparse-attention-{queries}",
            f"{queries} x 2,048 of 131,072 keys",
            partial(paged.attention, queries, KEYS),
        )
        for queries in (1, 64)
    ),
    *(
        Case(
            f"user-attention-{queries}",
            f"sparse-attention-{queries} in three lines",
            partial(paged.attention, queries, KEYS, by_user=True),
            baseline=("library", partial(paged.attention, queries, KEYS)),
        )
        for queries in (1, 64)
    ),
    Case(
        "dsa-decode",
        "indexer_attention, 1 token, 131,072 keys",
        partial(layer.workload, 1, KEYS),
        baseline=("in parts", partial(layer.workload, 1, KEYS, in_parts=True)),
    ),
    *(
        Case(
            f"dsa-prefill-{keys // 1024}k",
            f"indexer_attention, 512 tokens, {keys:,} keys",
            partial(layer.workload, 512, keys, check_every=73),
            Method.MEMORY,
        )
        for keys in (16384, 163840)
    ),
    Case(
        "kda-prefill",
        "1,024 tokens, 32 heads of 128",
        partial(kda.prefill, 1024, 32, 128, check_every=5),
        baseline=("chunked", partial(kda.prefill, 1024, 32, 128, check_every=5, in_chunks=True)),
    ),
    Case("kda-decode", "batch of 8, 32 heads of 128", partial(kda.decode, 8, 32, 128, check_every=15)),
    *(
        Case(
            f"moe-{tokens}",
            f"{tokens} x 8 of 128 experts, 2560 x 768, bfloat16",
            partial(moe.workload, tokens, experts=128, top=8, hidden=2560, inner=768, check_every=73),
        )
        for tokens in (1, 512)
    ),
    Case(
        "attention-causal",
        "4,096 tokens, 16 heads of 128, bfloat16",
        partial(attention.causal, 4096, 16, 128, check_every=45),
    ),
    Case(
        "attention-decode",
        "1 query, 32,768 keys, 32 heads over 8 of 128, bfloat16",
        partial(attention.decode, 32768, 32, 8, 128),
    ),
    Case("linear-bfloat16", "1 token, 16384 x 7168", partial(_linear, 1)),
    *(
        Case(
            f"linear-{name}",
            "1 token, 16384 x 7168",
            partial(_linear, 1, dtype=dtype),
            baseline=("bfloat16", partial(_linear, 1)),
        )
        for name, dtype in (("int8", "int8"), ("fp8", "float8_e4m3fn"))
    ),
    Case("linear-16", "16 tokens, 16384 x 7168, bfloat16", partial(_linear, 16)),
    Case("matmul-bfloat16", "2048 x 2048 x 2048", partial(dense.matmul, 2048, "bfloat16")),
    Case("matmul-float32", "2048 x 2048 x 2048", partial(dense.matmul, 2048, "float32")),
    Case("softmax", "4096 x 4096, float32", partial(dense.softmax, 4096, 4096)),
    Case("add-rmsnorm", "4096 x 7168, bfloat16", partial(dense.add_rmsnorm, 4096, 7168)),
    Case("first-call-cold", "indexer-decode in a new process, empty cache", _decode, Method.COLD_START),
    Case("first-call-warm", "indexer-decode in a new process, warm cache", _decode, Method.WARM_START),
    Case("tiny-numpy", "adding 16 floats, NumPy arguments", dense.tiny, Method.SPEED_ON_NUMPY),
    Case("tiny-torch", "adding 16 floats, PyTorch arguments", dense.tiny, Method.SPEED_ON_PYTORCH),
    *(
        _variant(f"{heads}x{size}", heads=heads, size=size)
        for heads, size in ((64, 128), (16, 128), (32, 64), (48, 96), (128, 128), (64, 256))
    ),
    *(_variant(name, activation=name) for name in ("gelu", "silu", "square")),
    *(_variant(name, reduction=name) for name in ("max", "logsumexp")),
    *(_variant(name, dtype=name) for name in ("float32", "float16", "int8")),
)


def select(pattern: str) -> list[Case]:
    cases = [case for case in CASES if fnmatchcase(case.name, f"*{pattern}*")]
    if not cases:
        raise BenchError(
            f"no case matches {pattern!r}; the cases are {', '.join(case.name for case in CASES)}"
        )
    return cases
