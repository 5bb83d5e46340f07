"""How many threads a call uses, where they run, and in which floating-point mode."""

import ctypes
import os
import platform
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import tilewright as tw
from support import assert_equal

CPUS = sorted(os.sched_getaffinity(0))
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY":
        monkeypatch.delenv(name, raising=False)


def test_the_default_follows_the_variable_and_ignores_nonsense(python):
    script = """
        import os
        print(tw.get_num_threads())
        for setting in "3", " 5 ,2", "99999", "", "0", "-2", "many", "3x":
            os.environ["OMP_NUM_THREADS"] = setting
            tw.set_num_threads(7)
            assert tw.get_num_threads() == 7
            tw.set_num_threads(None)
            print(tw.get_num_threads())
        del os.environ["OMP_NUM_THREADS"]
        tw.set_num_threads(None)
        print(tw.get_num_threads())
    """
    *counts, usable = map(int, python(script, OMP_NUM_THREADS="1").split())
    assert counts == [1, 3, 5, 1024, *[usable] * 5]


@needs_two_cpus
def test_the_default_follows_pytorch_on_any_thread_and_after_a_fork(python):
    script = """
        import os, warnings
        from concurrent.futures import ThreadPoolExecutor

        kernel, x = tw.jit(lambda x: x * x), np.ones(1 << 22, np.float32)

        def used():
            with tw.profile() as profile:
                kernel(x)
            (call,) = profile._recorded.calls
            assert call.threads == tw.get_num_threads()
            return call.threads

        def on_a_new_thread():
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(used).result()

        print(used(), len(os.listdir("/proc/self/task")))
        import torch
        for count in 2, 1:
            torch.set_num_threads(count)
            print(on_a_new_thread(), used())
        tw.set_num_threads(3)
        print(on_a_new_thread(), used(), torch.get_num_threads())
        torch.set_num_threads(2)
        tw.set_num_threads(None)
        print(used(), flush=True)

        warnings.simplefilter("ignore", DeprecationWarning)
        if os.fork() == 0:
            torch.set_num_threads(1)  # as a DataLoader's worker does
            print(used(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(script, OMP_NUM_THREADS="1").splitlines() == ["1 1", "2 2", "1 1", "3 3 1", "2", "1"]


@needs_two_cpus
@pytest.mark.parametrize(
    "binding",
    [{"OMP_PROC_BIND": "close"}, {"OMP_PLACES": "threads"}, {"GOMP_CPU_AFFINITY": " ".join(map(str, CPUS))}],
    ids=lambda binding: next(iter(binding)),
)
def test_openmp_pins_the_main_thread_but_not_our_workers_or_the_compiler(python, tmp_path, binding):
    compiler = tmp_path / "c++"
    compiler.write_text('#!/bin/sh\nnproc > "$0.cpus"\nexec c++ "$@"\n')
    compiler.chmod(0o700)
    script = """
        import ctypes, os

        tw.set_num_threads(None)
        kernel, x = tw.jit(lambda x: x.sum()), np.ones(1 << 22, np.float32)
        before = tw.get_num_threads(), tw.jit(lambda x: x.sum()).source(x)
        ctypes.CDLL("libgomp.so.1")
        pinned = os.sched_getaffinity(0)
        tw.set_num_threads(None)
        assert (tw.get_num_threads(), kernel.source(x)) == before

        tw.set_num_threads(2)
        others = set(os.listdir("/proc/self/task"))
        assert kernel(x) == x.size
        (worker,) = set(os.listdir("/proc/self/task")) - others
        assert os.sched_getaffinity(0) == pinned
        print(len(pinned), len(os.sched_getaffinity(int(worker))))

        os.sched_setaffinity(0, [max(os.sched_getaffinity(int(worker)) - pinned)])  # the application's choice
        tw.set_num_threads(None)
        print(tw.get_num_threads())
    """
    pinned, workers, chosen = map(int, python(script, CXX=str(compiler), **binding).split())
    assert pinned < workers == int(compiler.with_suffix(".cpus").read_text()) == len(CPUS)
    assert chosen == 1


@contextmanager
def flushing():
    assert torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def rounding_upward():
    libm = ctypes.CDLL("libm.so.6")
    assert libm.fesetround({"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]) == 0
    try:
        yield
    finally:
        libm.fesetround(0)


@pytest.mark.parametrize("torch_threads", [1, 2], ids=["our workers", "OpenMP's"])
@pytest.mark.parametrize("float_mode", [flushing, rounding_upward])
def test_workers_take_the_callers_mode_and_get_their_own_back(threads, float_mode, torch_threads, request):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(torch_threads)
    square, x = tw.jit(lambda x: x * x), np.full(1 << 21, 1e-20, np.float32)
    plain = x * x
    threads(2)
    assert_equal(square(x), plain)
    with float_mode():
        expected, found = x * x, [square(x) for _ in range(5)]
    assert (expected != plain).all()
    for result in found:
        assert_equal(result, expected)
    assert_equal(square(x), plain)
    assert_equal(torch.from_numpy(x).square().numpy(), plain)


@pytest.mark.parametrize("float_mode", [flushing, rounding_upward])
def test_what_is_compiled_does_not_depend_on_the_mode(float_mode):
    def compiled():
        kernel = tw.jit(lambda x: (x + 1e-40, x * (tw.full(x.shape, 1e-20) * 1e-20), x * 0.7, tw.gelu(x) @ x))
        x = np.zeros((300, 300), np.float32)
        return kernel._prepare(x).program.fingerprint(), kernel.source(x), kernel.emit("cuda", x)

    plain, tiny = compiled(), np.float32(1e-20)
    with float_mode():
        product = tiny * tiny
        assert compiled() == plain
        assert (tiny * tiny).tobytes() == product.tobytes()
    assert tiny * tiny != product
