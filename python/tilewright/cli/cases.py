"""The benchmark's cases. A new operator adds a workload, and a row here."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from tilewright.cli.errors import CommandError
from tilewright.cli.workloads import dense, indexer
from tilewright.cli.workloads.workload import Workload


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


def _variant(name: str, **changes: Any) -> Case:
    return Case(
        f"variant-{name}",
        f"indexer, 32 queries, 16,384 keys, {name}",
        partial(indexer.workload, 32, 16384, **changes),
    )


decode = partial(indexer.workload, 1, 131072)

# Unless a row says otherwise, the indexer is bfloat16 with 64 heads of 128, relu, sum and top 2048.
CASES = (
    Case("indexer-decode", "1 query, 131,072 keys", decode),
    Case("indexer-prefill", "128 queries, 16,384 keys", partial(indexer.workload, 128, 16384)),
    Case(
        "indexer-memory",
        "1,024 queries, 131,072 keys",
        partial(indexer.workload, 1024, 131072, check_every=93),
        Method.MEMORY,
    ),
    Case("matmul-bfloat16", "2048 x 2048 x 2048", partial(dense.matmul, 2048, "bfloat16")),
    Case("matmul-float32", "2048 x 2048 x 2048", partial(dense.matmul, 2048, "float32")),
    Case("softmax", "4096 x 4096, float32", partial(dense.softmax, 4096, 4096)),
    Case("add-rmsnorm", "4096 x 7168, bfloat16", partial(dense.add_rmsnorm, 4096, 7168)),
    Case("first-call-cold", "indexer-decode in a new process, empty cache", decode, Method.COLD_START),
    Case("first-call-warm", "indexer-decode in a new process, warm cache", decode, Method.WARM_START),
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
        raise CommandError(
            f"no case matches {pattern!r}; the cases are {', '.join(case.name for case in CASES)}"
        )
    return cases
