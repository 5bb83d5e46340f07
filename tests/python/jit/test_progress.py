"""A long compilation shows on a terminal, and nowhere else."""

import os
import pty
import re
import shutil
import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np, tilewright as tw
def double(x): return x * 2
double.__name__ = "double\\x1b[2J"
print(tw.jit(double)(np.ones(1, np.float32))[0])
"""


@pytest.fixture
def environment(tmp_path):
    slow = tmp_path / "slow"
    slow.write_text(f'#!/bin/sh\nsleep 2.5\nexec {shutil.which("c++")} "$@"\n')
    slow.chmod(0o755)
    return os.environ | {"CXX": str(slow), "TILEWRIGHT_CACHE_DIR": str(tmp_path / "cache"), "TERM": "xterm"}


def errors_of(environment, reader, writer):
    out = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, stderr=writer, timeout=300)
    assert out == b"2.0\n"
    os.write(writer, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(reader, 4096)
    os.close(reader)
    os.close(writer)
    return shown.decode().removesuffix("end")


def test_a_terminal_shows_it_and_is_left_as_it_was(environment):
    shown = errors_of(environment, *pty.openpty())
    frame = r"\x1b7\x1b\[K\x1b\[\?7l([ -~]*)\x1b\[\?7h\x1b8"
    *lines, last = re.findall(frame, shown)
    assert re.fullmatch(r"Compiling double.*: running the C\+\+ compiler \(\d+ s\)", lines[-1])
    assert (last, re.sub(frame, "", shown)) == ("", "")
    assert errors_of(environment, *pty.openpty()) == ""  # from the cache


def test_a_pipe_gets_nothing(environment):
    assert errors_of(environment, *os.pipe()) == ""
