"""Emitted CUDA modules in the real TileLang, with no GPU."""

import contextlib
import functools
import importlib
import inspect
import os
import shutil
import types

import numpy as np
import pytest
import torch

import tilewright as tw
from accelerators.cases import LOWERED, matmul_with_an_epilogue
from accelerators.runners import emitted, on_device
from language_tables import FUNCTIONS
from support import assert_close, random, wide
from tilewright.accelerators import load


@pytest.fixture(autouse=True)
def tilelang():
    if os.environ.get("CI"):
        return importlib.import_module("tilelang")
    return pytest.importorskip("tilelang")


def every_function(run):
    calls = [(getattr(tw, function.name), function.arity) for function in FUNCTIONS]
    kernel = tw.jit(lambda x: tuple(f(*x[i, :arity]).astype(x.dtype) for i, (f, arity) in enumerate(calls)))
    operands = np.stack([function.fold(3 * random(2, 64)) for function in FUNCTIONS])
    for function, x, actual in zip(FUNCTIONS, operands, run(kernel, operands), strict=True):
        assert_close(actual, function.reference(*wide(x[: function.arity])))


@pytest.mark.skipif(not (os.environ.get("CI") or shutil.which("nvcc")), reason="there is no nvcc")
@pytest.mark.parametrize(
    "case", [matmul_with_an_epilogue, pytest.param(every_function, marks=pytest.mark.long)]
)
def test_tilelang_compiles_a_module_for_sm_90(case, monkeypatch, capfd):
    module = load(emitted(case, "cuda"))
    monkeypatch.setattr(module, "TARGET", {"kind": "cuda", "arch": "sm_90a"})
    stages = [stage for name, stage in vars(module).items() if name.startswith("_stage")]
    assert stages
    for stage in stages:
        assert "__global__" in stage().get_kernel_source()
    assert "the race remains" not in capfd.readouterr().err


def on_one_thread(kernel, *args, **kwargs):
    """Runs the module on TileLang's CPU target, which has one memory and one thread, and loops over tasks."""
    source = kernel.emit("cuda", *args, **kwargs)
    module = load(source.replace('DEVICE = "cuda"\nTARGET = "cuda"', 'DEVICE = "cpu"\nTARGET = "c"'))
    T = importlib.import_module("tilelang.language")
    exits = []

    def tasks(count, threads, prelude=None):
        exits.append(
            functools.partial(T.ret, 0) if isinstance(count, int) and count == 1 else T.continue_loop
        )
        return T.Kernel(count, threads=threads)

    @T.macro
    def count_before(counts):
        total = T.alloc_local((1,), "int32")
        total[0] = 0
        for thread in T.serial(counts.shape[0]):
            total[0] += counts[thread]
            counts[thread] = total[0] - counts[thread]
        return total[0]

    @T.macro
    def is_last(counters, place, count, threads):
        counters[place] += 1
        return T.cast(counters[place] == count, "int32")

    def opaque(x, dtype):
        """That target prints only seven digits of a float, so a constant goes as its bits."""
        if isinstance(x, float) and dtype == "float32":
            return T.reinterpret(T.alloc_var("int32", int(np.float32(x).view(np.int32)))[0], dtype)
        return T.alloc_var(dtype, T.cast(x, dtype))[0]

    def matrix(tile):
        """That target multiplies only whole tiles."""
        if not hasattr(tile, "region"):
            return tile
        whole = T.alloc_local([side.extent for side in tile.region[-2:]], tile.buffer.dtype)
        T.evaluate(T.copy(tile, whole))
        return whole

    module.T = types.SimpleNamespace(
        **vars(T)
        | {
            "alloc_shared": T.alloc_local,
            "alloc_fragment": T.alloc_local,
            "Parallel": lambda *sizes, **hints: T.grid(*sizes) if sizes[1:] else T.serial(*sizes),
            "fmul": lambda a, b: module._opaque(a, (a + b).dtype) * module._opaque(b, (a + b).dtype),
            "abs": lambda x: T.if_then_else(x < 0, -x, x),
            "sync_threads": lambda: None,
            "ptx_commit_group": lambda: None,
            "fence_proxy_async": lambda: None,
            "gemm": lambda a, b, sums, **options: T.gemm(matrix(a), matrix(b), sums, **options),
            "Kernel": tasks,
            "thread_return": lambda: exits[-1](),
            "Pipelined": lambda count, num_stages: T.serial(count),
            "unroll": lambda count, unroll_factor=None: T.serial(count),
            "copy": lambda source, tile, **hints: T.copy(source, tile),
        }
    )
    vars(module).update(
        _weight=T.exp,
        _alone=lambda condition: condition,
        _copy_bools=T.copy,
        _opaque=opaque,
        _one_for_each_thread=lambda threads: T.alloc_local((threads,), "int32"),
        _count_before=count_before,
        _is_last=is_last,
        _hidden=lambda x, divisor=None: x,
        _wait_for_copies=lambda but: None,
        _own_turns=lambda count, threads: count,
        _own_iteration=lambda turn, threads: turn,
        _by_rows=lambda shape, **layout: T.grid(*shape),
        _by_columns=lambda shape, **layout: T.grid(*shape),
        _turns=lambda step: None,
        _take_registers_from_copy_warps=lambda: None,
    )
    launcher = getattr(module, module.__all__[0])
    return launcher(
        *args, **{name: x for name, x in kwargs.items() if name in inspect.signature(launcher).parameters}
    )


@pytest.fixture
def cpu(monkeypatch):
    monkeypatch.setattr(torch.cpu, "device", contextlib.nullcontext, raising=False)
    return on_device("cpu", on_one_thread)


@pytest.mark.parametrize("case", [*LOWERED, every_function])
def test_the_values_are_right_on_tilelangs_cpu_target(case, cpu, monkeypatch):
    monkeypatch.setattr("accelerators.cases.bfloat16", np.float16)  # that target has no bfloat16
    case(cpu)
