"""The benchmark's instruments: they must count the right work and notice a wrong result."""

import dataclasses
from functools import partial

import numpy as np
import pytest

from tilewright import _core
from tilewright.bench import measure
from tilewright.bench.errors import BenchError
from tilewright.bench.workloads import dense, indexer, paged, reference
from tilewright.tools import machine

small_indexer = partial(indexer.workload, 2, 3000, heads=16, size=32)


@pytest.fixture(autouse=True)
def small_probes(monkeypatch):
    monkeypatch.setattr(machine, "_TASKS", 8)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda top: top[:, ::-1],
        lambda top: top[:, :-1],
        lambda top: top[::-1],
        lambda top: np.where(top == top[0, -1], top[0, -2], top),
        lambda top: np.where(top == top[0, -1], -1, top),
    ],
    ids=["ascending", "short", "other query", "duplicate", "padding"],
)
def test_a_wrong_ranking_is_refused(spoil):
    workload = small_indexer(dtype="float32")
    right = indexer.in_numpy(*workload.arguments)
    workload.check("NumPy", right)
    with pytest.raises(BenchError, match="NumPy gave a wrong result"):
        workload.check("NumPy", spoil(right))


@pytest.mark.parametrize(
    ("indices", "error"),
    [([1, 2], 0), ([2, 1], 0), ([0, 1], 0.25), ([1, 1], np.inf), ([1, -1], np.inf), ([1, 3], np.inf)],
)
def test_a_selection_is_judged_by_the_best_key_that_it_left_out(indices, error):
    assert reference.selection_error(np.array([indices]), np.array([[1, 4, 2, -np.inf]])) == error


def test_a_baseline_is_checked_and_timed():
    workload, unpaged = paged.indexer(2, 4096), paged.unpaged_indexer(2, 4096)
    result = measure.speed(workload, None, {"unpaged": unpaged})
    assert (list(result.baselines), result.resource) == (["unpaged"], "bfloat16")
    wrong = dataclasses.replace(unpaged, kernel=lambda *arguments: unpaged.kernel(*arguments)[::-1])
    with pytest.raises(BenchError, match="unpaged gave a wrong result"):
        measure.speed(workload, None, {"unpaged": wrong})


def test_a_result_that_goes_wrong_only_while_timed_is_refused():
    calls = iter([0.0])
    flaky = dataclasses.replace(dense.tiny(), kernel=lambda x, y: x + y + next(calls, np.nan))
    with pytest.raises(BenchError, match="Tilewright gave a wrong result"):
        measure.speed(flaky, None, {})


# Products per instruction for float32, bfloat16 and int8, from the instruction set manuals.
PRODUCTS = {
    "avx512_bf16": (16, 32, 64),
    "avx512_vnni": (16, 16, 64),
    "avx512": (16, 16, 32),
    "avx2": (8, 8, 16),
    "portable": (4, 4, 4),
}


@pytest.mark.parametrize("target", _core.usable_targets())
def test_peak_probes_count_the_products_of_each_targets_instruction(target, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", target)
    work = [machine.limit(resource).work for resource in ("float32", "bfloat16", "int8")]
    instructions = np.divide(work, PRODUCTS[target])
    assert instructions[0] == instructions[1] == instructions[2] > 0


def test_the_bandwidth_probe_reads_every_byte_that_it_counts():
    limit = machine.limit("memory")
    assert limit.run().sum() * 8 == limit.work


def test_the_update_probe_reads_and_writes_every_byte_that_it_counts():
    limit = machine.limit("update")
    first, second = (limit.run().sum() * 16 for _ in range(2))
    assert first % limit.work == 0 and second - first == limit.work


def test_a_call_in_a_new_process_is_checked_and_its_memory_measured():
    result = measure.peak_memory("indexer-decode")
    assert result.error < 1e-4
    assert 0 < result.extra_bytes < 64 * 131072 * 4  # less than the product that must never exist
