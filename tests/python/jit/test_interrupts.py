"""Ctrl-C and SIGKILL. The work would never end by itself, so a test that returns has stopped it."""

import contextlib
import json
import os
import resource
import select
import shlex
import signal
import threading
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, random, wide
from tilewright import Tensor

ENDLESS = 2**50
COMPILER = os.environ.get("CXX") or "c++"
GATED = {"CXX": f"{COMPILER} -include gate.h"}


def in_child(function):
    """Makes a script, for the `python` fixture, of a call to `function`."""

    def script(*args):
        return f"from jit.test_interrupts import run_child; run_child({function.__name__!r}, *{args!r})"

    script.function = function
    return script


def run_child(name, *args):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    os.setpgid(0, 0)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    tw.set_num_threads(2)
    globals()[name].function(*args)


def press_ctrl_c(when):
    """As at a terminal, the signal goes to the process's whole group."""

    def watch():
        while not when():
            time.sleep(0.005)
        os.killpg(os.getpid(), signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def interrupted(when):
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c(when)
        yield


def once_busy():
    start = time.process_time()
    return lambda: time.process_time() > start + 0.2


class Gate:
    """A pipe that a GATED compiler includes, and so waits at."""

    path = Path("gate.h")

    def __init__(self):
        self.path.unlink(missing_ok=True)
        os.mkfifo(self.path)

    def is_reached(self):
        with contextlib.suppress(OSError):
            self.end = os.open(self.path, os.O_WRONLY | os.O_NONBLOCK)
            return True

    def wait_until_deserted(self):
        poll = select.poll()
        poll.register(self.end, select.POLLERR)
        assert poll.poll(60_000), "a compiler is still running"

    def remove(self):
        self.path.unlink()
        self.path.touch()
        os.close(self.end)


def assert_no_build_is_left(python):
    assert not python.builds()


@tw.jit
def sums(rows: tw.Int, columns: tw.Int):
    return ((tw.arange(rows)[:, None] ^ tw.arange(columns)) % 7).sum(axis=1)


@tw.jit
def collatz(n: tw.Int):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@tw.jit
def iterations(x, counts):
    for i in tw.parallel(2):
        for _ in range(counts[i]):
            x[i] = 1 - x[i]


# A narrow iteration is one task, and a wide one launches graphs of its own.
NARROW, WIDE = (2, 1 << 10), (2, 1 << 16)


def check_kernels(run):
    assert_equal(run(sums, 3, 50), ((np.arange(3)[:, None] ^ np.arange(50)) % 7).sum(axis=1))
    assert run(collatz, 27) == 111
    for shape in NARROW, WIDE:
        x = np.zeros(shape, np.float32)
        run(iterations, x, np.array([3, 2]))
        assert_equal(x, np.broadcast_to([[1], [0]], shape))


@in_child
def stop_kernels(mode, threads):
    def run(kernel, *args):
        return kernel(*args) if mode == "compiled" else kernel.interpret(*args)

    tw.set_num_threads(threads)
    check_kernels(run)
    calls = [(collatz, 0), (iterations, np.zeros(WIDE, np.float32), np.array([ENDLESS, 0]))]
    if mode == "compiled":
        calls += [(sums, 1 << 24, 1 << 20), (sums, 1, ENDLESS)]  # many tasks, and a few long ones
        # The caller takes the first iteration. A short one keeps it busy until another thread has the second.
        calls += [
            (iterations, np.zeros(NARROW, np.float32), np.array(n))
            for n in ([ENDLESS, 0], [1 << 19, ENDLESS])
        ]
    for call in calls:
        with interrupted(once_busy()):
            run(*call)
        check_kernels(run)


@pytest.mark.parametrize(("prelude", "threads"), [("pass", 1), ("pass", 2), ("import torch", 2)])
def test_ctrl_c_stops_a_kernel(python, prelude, threads):
    python(f"{prelude}; {stop_kernels('compiled', threads)}")


@in_child
def stop_one_interpreted_operation():
    x = np.broadcast_to(np.float32(1), (64, 1 << 40))
    for kernel in tw.jit(lambda x: x.max()), tw.jit(lambda x: x @ x.T):
        with interrupted(once_busy()):
            kernel.interpret(x)


def test_ctrl_c_stops_the_interpreter(python):
    python(stop_kernels("interpret", 1))
    python(stop_one_interpreted_operation())


@tw.jit(dynamic="t")
def layers(x: Annotated[Tensor, "t k"], w, depth=1):
    for scale in list(range(1, depth + 1)):  # so that each is planned
        x = x @ w * scale
    return x


def check_layers():
    x, w = random(40, 96), random(96, 96)
    assert_close(layers(x, w), wide(x) @ wide(w))


@in_child
def stop_the_passes():
    arguments = random(40, 96), random(96, 96), 400
    layers._prepare(*arguments)  # tracing is Python, and stops as any Python does
    with interrupted(once_busy()):
        layers(*arguments)
    check_layers()


def test_ctrl_c_stops_the_passes(python):
    python(stop_the_passes())
    assert len(python.libraries()) == 1
    assert_no_build_is_left(python)


@in_child
def stop_the_compiler():
    gate = Gate()
    with interrupted(gate.is_reached):
        check_layers()
    gate.wait_until_deserted()
    assert all(name.endswith(".log") for name in os.listdir("cache"))
    gate.remove()
    check_layers()


def test_ctrl_c_stops_the_cpp_compiler(python):
    python(stop_the_compiler(), **GATED)


@in_child
def stop_tuning():
    x, w = random(40, 96), random(96, 96)
    Gate.path.touch()
    record = layers.tune(x, w, seconds=0.001).record
    before = record.read_bytes()

    gate = Gate()
    with interrupted(gate.is_reached):  # while candidates compile
        layers.tune(x, w, seconds=1000)
    gate.wait_until_deserted()
    gate.remove()
    with interrupted(
        lambda: not any(Path("cache").glob(".*")) and len(list(Path("cache").glob("*.kernel"))) > 1
    ):
        layers.tune(x, w, seconds=1000)  # while they are timed

    assert record.read_bytes() == before and json.loads(before)["entries"]
    assert list(record.parent.iterdir()) == [record]
    assert_equal(x, random(40, 96))
    check_layers()


def test_ctrl_c_stops_tuning_and_spares_the_record(python):
    python(stop_tuning(), TILEWRIGHT_TUNING_DIR="tuning", **GATED)
    assert_no_build_is_left(python)


@in_child
def handle_the_signal():
    @tw.jit
    def count(state):
        while state[0] < state[1]:
            state[0] += 1

    gate = Gate()
    signal.signal(signal.SIGINT, lambda *_: gate.remove())
    press_ctrl_c(gate.is_reached)
    state = np.array([0, 5])
    count(state)
    assert_equal(state, [5, 5])

    signal.signal(signal.SIGINT, lambda *_: state.put(1, state[0] + 10**6))
    state[1] = ENDLESS
    press_ctrl_c(lambda: state[0] > 5)
    count(state)
    assert 10**6 < state[0] == state[1] < ENDLESS


def test_a_handler_that_does_not_raise_lets_the_work_finish(python):
    python(handle_the_signal(), **GATED)


DOUBLE = "print(tw.jit(lambda x: x * 2)(np.arange(3)))"


@pytest.fixture
def wrapper(tmp_path):
    """A CXX that runs $BEFORE and $AFTER round the real one. Its parent is the Python that compiles."""
    path = tmp_path / "wrapped-c++"
    path.write_text(
        f'#!/bin/sh\neval "$BEFORE"\n{shlex.join(COMPILER.split())} "$@" || exit\neval "$AFTER"\n'
    )
    path.chmod(0o700)
    return str(path)


@pytest.mark.parametrize(
    "moment",
    [
        {"BEFORE": "kill -KILL $PPID; exit"},
        {"AFTER": 'truncate --size 1000 "$TMPDIR"/*.so; kill -KILL $PPID'},
        {"AFTER": "kill -KILL $PPID"},
    ],
    ids=["before the compiler", "in the linker", "after the linker"],
)
def test_a_killed_compilation_leaves_a_usable_cache(python, wrapper, moment):
    with python.start(DOUBLE, CXX=wrapper, **moment) as process:
        assert process.wait(300) == -signal.SIGKILL
    (debris,) = python.builds()
    os.utime(debris, (0, 0))  # or it might be another process's build
    assert python(DOUBLE, CXX=wrapper) == "[0 2 4]"
    assert not debris.exists()


def test_a_killed_compiler_is_an_error_that_is_not_remembered(python, wrapper):
    script = """
        import os
        kernel = tw.jit(lambda x: x * 2)
        try:
            kernel(np.arange(3))
        except tw.CompileError as error:
            print(error)
        del os.environ["AFTER"]
        print(kernel(np.arange(3)))
    """
    message, result = python(script, CXX=wrapper, AFTER="kill -KILL $$").splitlines()
    assert "was interrupted, or ran out of memory" in message
    assert result == "[0 2 4]"
