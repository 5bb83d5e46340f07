"""The cache, the compiler, threads and fork: what takes a process of its own to test."""

import os
import shlex
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from support import assert_equal, random

DOUBLE = "print(tw.jit(lambda x: x * 2)(np.arange(3)))"
FAILING = """
    kernel = tw.jit(lambda x: x * 2)
    try:
        kernel(np.arange(3))
    except tw.CompileError as error:
        print(error)
    assert kernel.interpret(np.arange(3)).tolist() == [0, 2, 4]
"""


@pytest.fixture
def compiler(tmp_path):
    """A CXX that logs its runs, and a function that counts those that built a kernel."""
    path, log = tmp_path / "logging-c++", tmp_path / "log"
    real = os.environ.get("CXX", "c++")
    path.write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(log))}\nexec {real} "$@"\n')
    path.chmod(0o700)
    return str(path), lambda: log.read_text().count("-shared")


def test_importing_loads_no_extra(python):
    loaded = python("import sys; tw.jit(lambda x: x).interpret(np.ones(1)); print(*sys.modules)").split()
    assert not {"torch", "transformers", "typer", "rich", "matplotlib", "pydantic"} & set(loaded)


def test_a_kernel_needs_no_source_on_disk(python):
    assert python(DOUBLE) == "[0 2 4]"
    message = python("""
        try:
            tw.jit(lambda x: x + x[1:])(np.ones(3))
        except tw.CompileError as error:
            print(error)
    """)
    assert "<string>:5" in message


def test_one_compilation_serves_all_lengths_threads_and_processes(python, compiler):
    script = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from typing import Annotated

        @tw.jit(dynamic="n")
        def total(x: Annotated[tw.Tensor, "n"]):
            return x.sum()

        def work(start=threading.Barrier(4)):
            start.wait()
            return all(total(np.ones(n, np.float32)) == n for n in range(101))

        with ThreadPoolExecutor(4) as pool:
            print(all(future.result() for future in [pool.submit(work) for _ in range(4)]))
    """
    path, compilations = compiler
    assert [python(script, CXX=path) for _ in range(2)] == ["True", "True"]
    assert compilations() == 1


def test_eight_processes_share_an_empty_cache_and_damage_is_repaired(python):
    racing = [python.start(DOUBLE) for _ in range(8)]
    assert [python.finish(process) for process in racing] == ["[0 2 4]"] * 8
    (library,) = python.libraries()
    size = library.stat().st_size
    for kept in size // 2, 0:
        os.truncate(library, kept)
        assert python(DOUBLE) == "[0 2 4]"
        assert library.stat().st_size > size // 2


def test_an_edited_helper_takes_effect(python):
    script = "import edited; print(tw.jit(lambda x: edited.helper(x))(np.arange(3)))"
    for factor, expected in (2, "[0 2 4]"), (3, "[0 3 6]"):
        (python.directory / "edited.py").write_text(f"def helper(x):\n    return x * {factor}\n")
        assert python(script) == expected


def test_a_missing_compiler(python):
    assert "no-such-compiler" in python(FAILING, CXX="no-such-compiler")
    without_ziglang = '    tw._core.set_bundled_compiler(b"")' + FAILING
    message = python(without_ziglang, CXX="", PATH=str(python.directory))
    assert "no C++ compiler" in message and "install" in message and "\n" not in message


def test_an_unwritable_cache(python):
    blocked = python.directory / "a-file"
    blocked.touch()
    message = python(FAILING, TILEWRIGHT_CACHE_DIR=str(blocked / "cache"))
    assert str(blocked) in message and "TILEWRIGHT_CACHE_DIR" in message


@pytest.mark.parametrize("prelude", ["pass", "import torch"])
def test_fork_after_a_parallel_call(python, prelude):
    script = f"""
        import os, signal, warnings
        {prelude}

        warnings.simplefilter("ignore", DeprecationWarning)
        tw.set_num_threads(2)
        kernel, x = tw.jit(lambda x: tw.exp(x).sum(1)), np.zeros((2048, 2048), np.float32)
        kernel(x)
        if os.fork() == 0:
            signal.alarm(120)
            os._exit(0 if (kernel(x) == 2048).all() else 1)
        print(os.wait()[1])
    """
    assert python(script) == "0"


def test_the_default_thread_count_respects_affinity(python):
    script = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(tw.get_num_threads())"
    assert python(script) == "1"


def test_the_same_bits_at_any_thread_count_and_from_any_thread(threads):
    kernel = tw.jit(lambda x: (x.sum(), tw.softmax(x, axis=0) @ x[:300].T, *tw.topk(x.reshape(-1), 50)))
    x = random(1500, 700)
    threads(1)
    expected = kernel(x)
    for count in 2, 3, 16:
        threads(count)
        assert tw.get_num_threads() == count
        with ThreadPoolExecutor(3) as pool:
            for results in [kernel(x), *pool.map(kernel, [x] * 3)]:
                for actual, reference in zip(results, expected, strict=True):
                    assert_equal(actual, reference)


def test_a_large_result_lives_as_long_as_its_views(jit):
    kernel = jit(lambda x, c: x + c)
    x = np.zeros(1 << 18, np.float32)
    view = kernel(x, 1)[5:]
    kernel(x, 2)
    assert (view == 1).all()


def test_fork_while_another_thread_compiles(python):
    """The compiler of the parent waits for the child, which has another."""
    script = """
        import os, signal, threading, time, warnings

        warnings.simplefilter("ignore", DeprecationWarning)
        real, os.environ["CXX"] = os.environ.get("CXX", "c++"), os.path.abspath("slow-c++")
        with open("slow-c++", "w") as file:
            file.write(f'#!/bin/sh\\n>started\\nuntil [ -e done ]; do sleep .1; done\\nexec {real} "$@"')
        os.chmod("slow-c++", 0o700)
        kernel, x = tw.jit(lambda x: x * 2), np.arange(3)
        thread = threading.Thread(target=lambda: print(kernel(x)))
        thread.start()
        while thread.is_alive() and not os.path.exists("started"):
            time.sleep(0.01)
        if (child := os.fork()) == 0:
            signal.alarm(120)
            os.environ["CXX"] = real
            os._exit(0 if kernel(x).tolist() == [0, 2, 4] else 1)
        print(os.waitpid(child, 0)[1])
        open("done", "w").close()
    """
    assert python(script).splitlines() == ["0", "[0 2 4]"]


def test_python_exits_while_daemon_threads_work(python):
    script = """
        import itertools, threading, time

        product, x = tw.jit(lambda x: x @ x), np.ones((256, 256), np.float32)
        fresh, numbers = tw.jit(lambda x, c: x * c), itertools.count()
        product(x)

        def forever(work):
            while True:
                work()

        for work in (
            lambda: product(x),
            lambda: product.interpret(x),
            lambda: product.source(x),
            lambda: product.explain(x),
            lambda: fresh(x, next(numbers)),
            lambda: tw.jit(lambda x: time.sleep(0.001) or x)._trace(x),
        ):
            threading.Thread(target=forever, args=(work,), daemon=True).start()
        time.sleep(0.3)
    """
    for _ in "cold", "warm":
        assert python(script) == ""
    assert all(
        path.suffix in (".so", ".kernel", ".log") for path in python.cache.rglob("*") if path.is_file()
    )
