"""The operators at the widths of DeepSeek-V3.2 and Ling-3.0, in bfloat16."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import formulas

Formula = Callable[..., Tensor]
Arguments = dict[str, Any]


class Workload(NamedTuple):
    name: str
    kernel: str
    arguments: Callable[[], Arguments]  # all that the kernel takes at run time, on the default device
    peer: Callable[[Callable[[Formula], Formula]], Formula]  # given how to compile
    reference: Formula  # of the first result. Where that holds positions, it gives their scores
    flops: float  # on the tensor cores
    bytes: float  # each input read once, and each result written once


def _random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, dtype=dtype)


def _plain(
    name: str,
    kernel: str,
    arguments: Callable[[], Arguments],
    flops: float = 0,
    moved: float = 0,
    formula: Formula | None = None,
    reference: Formula | None = None,
) -> Workload:
    own: Formula = formula or getattr(formulas, kernel)
    return Workload(name, kernel, arguments, lambda compiled: compiled(own), reference or own, flops, moved)


def _norms() -> Iterator[Workload]:
    def arguments(*vectors: str) -> Arguments:
        return {"x": _random(16384, 7168), **{name: _random(7168) for name in vectors}}

    for kernel, vectors in ("rms_norm", ["weight"]), ("layer_norm", ["weight", "bias"]), ("softmax", []):
        yield _plain(f"{kernel}, 16,384 rows", kernel, partial(arguments, *vectors), moved=4 * 16384 * 7168)
    yield _plain(
        "SwiGLU, 16,384 rows",
        "swiglu",
        lambda: {name: _random(16384, 7168) for name in ("gate", "up")},
        moved=6 * 16384 * 7168,
    )


def _products() -> Iterator[Workload]:
    def arguments(tokens: int, kernel: str) -> Arguments:
        bias = {"bias": _random(18432)} if kernel == "dense" else {}
        return {"x": _random(tokens, 7168), "w": _random(18432, 7168) / 85, **bias}

    for title, kernel, tokens in (
        ("matmul", "matmul", 4096),
        *(("linear and GELU", "dense", n) for n in (4096, 1)),
    ):
        flops, moved = 2 * tokens * 18432 * 7168, 2 * (18432 * 7168 + tokens * (18432 + 7168))
        yield _plain(
            f"{title}, {_count(tokens, 'token')}", kernel, partial(arguments, tokens, kernel), flops, moved
        )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else 'queries' if noun == 'query' else noun + 's'}"


def _requests(count: int, keys: int, page: int) -> Arguments:
    """Each has one query, and its pages lie anywhere."""
    return {
        "cu_seqlens_q": torch.arange(count + 1).int(),
        "seqlens_k": torch.full((count,), keys).int(),
        "block_table": torch.randperm(count * keys // page).int().view(count, -1),
    }


def _attentions() -> Iterator[Workload]:
    def arguments(tokens: int, *keys: int) -> Arguments:
        return {"q": _random(tokens, 32, 128), "k": _random(*keys, 8, 128), "v": _random(*keys, 8, 128)}

    for tokens, keys in (8192, 8192), (1, 131072):
        yield _plain(
            f"attention, {_count(tokens, 'query')}, {keys:,} keys",
            "attention",
            partial(arguments, tokens, keys),
            4 * tokens * 32 * 128 * (keys - (tokens - 1) / 2),
            4 * 128 * (32 * tokens + 8 * keys),
            reference=formulas.attention_by_groups,
        )

    def paged(requests: int, keys: int) -> Arguments:
        return arguments(requests, requests * keys // 64, 64) | _requests(requests, keys, 64)

    for requests, keys in (64, 4096), (1, 131072):
        yield _plain(
            f"paged attention, {_count(requests, 'request')} of {keys:,} keys",
            "attention",
            partial(paged, requests, keys),
            moved=4 * 128 * 8 * requests * keys,
            formula=formulas.paged_attention,
        )


def _indexers() -> Iterator[Workload]:
    def arguments(tokens: int, *keys: int) -> Arguments:
        weights = _random(tokens, 64, dtype=torch.float32)
        return {"q": _random(tokens, 64, 128), "k": _random(*keys, 128), "weights": weights}

    for tokens in 1024, 1:
        yield _plain(
            f"indexer, {_count(tokens, 'query')}, 131,072 keys",
            "indexer",
            partial(arguments, tokens, 131072),
            2 * tokens * 64 * 128 * (131072 - (tokens - 1) / 2),
            256 * (64 * tokens + 131072),
            reference=formulas.index_scores,
        )
    yield _plain(
        "paged indexer, 64 requests of 16,384 keys",
        "indexer",
        lambda: arguments(64, 16384, 64) | _requests(64, 16384, 64),
        moved=256 * 64 * 16384,
        formula=formulas.paged_indexer,
        reference=formulas.paged_scores,
    )


def _sparse_attentions() -> Iterator[Workload]:
    def arguments(tokens: int) -> Arguments:
        indices = torch.randint(131072, (tokens, 2048), dtype=torch.int32)
        return {"q": _random(tokens, 128, 576), "kv": _random(131072, 576), "indices": indices, "scale": 0.07}

    for tokens in 1024, 1:
        flops, moved = (
            2 * tokens * 128 * 2048 * 1088,
            2 * tokens * 128 * 1088 + 1152 * min(2048 * tokens, 131072),
        )
        name = f"sparse attention, {_count(tokens, 'query')}"
        yield _plain(name, "sparse_attention", partial(arguments, tokens), flops, moved)


def _recurrences() -> Iterator[Workload]:
    def arguments(tokens: int) -> Arguments:
        gates = {"g": -_random(tokens, 32, 128).float().exp() / 20, "beta": _random(tokens, 32).sigmoid()}
        return {name: _random(tokens, 32, 128) for name in "qkv"} | gates

    def in_turn(advance: Formula, chunk: int | None, *inputs: Tensor) -> Tensor:
        state = inputs[3].new_zeros(32, 128, 128)
        steps = zip(*(torch.split(x, chunk) if chunk else x for x in inputs), strict=True)
        return torch.stack([advance(state, *step) for step in steps]).view(inputs[2].shape)

    yield Workload(
        "KDA, 4,096 tokens",
        "kda",
        partial(arguments, 4096),
        lambda compiled: partial(in_turn, compiled(formulas.kda_chunk), 64),
        partial(in_turn, formulas.kda_token, None),
        0,
        12 * 4096 * 32 * 128,
    )
    yield _plain(
        "KDA step, 64 requests",
        "kda_step",
        lambda: (
            arguments(64) | {"states": _random(64, 32, 128, 128).float(), "slots": torch.arange(64).int()}
        ),
        moved=8 * 64 * 32 * 128 * 128,
    )


def _experts() -> Iterator[Workload]:
    experts, hidden, inner, top = 128, 2560, 768, 8

    def arguments(tokens: int) -> Arguments:
        chosen = torch.rand(tokens, experts).topk(top)
        return {
            "x": _random(tokens, hidden),
            "w_gate_up": _random(experts, 2 * inner, hidden) / 50,
            "w_down": _random(experts, hidden, inner) / 28,
            "expert_ids": chosen.indices.int(),
            "expert_weights": chosen.values,
        }

    for tokens in 1024, 16:
        used, each = experts * (1 - (1 - top / experts) ** tokens), 3 * hidden * inner
        name = f"moe, {tokens:,} tokens, {top} of {experts} experts"
        yield _plain(name, "moe", partial(arguments, tokens), 2 * tokens * top * each, 2 * used * each)


_FAMILIES = _norms, _products, _attentions, _indexers, _sparse_attentions, _recurrences, _experts
WORKLOADS = {workload.name: workload for family in _FAMILIES for workload in family()}
