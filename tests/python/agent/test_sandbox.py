"""The screen on submitted source, and the limits on the process that runs it."""

import math
import os
import re
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from agent.samples import HEAD, SHIFT
from tilewright.agent import sandbox, stages
from tilewright.agent.errors import Refused
from tilewright.agent.screen import KERNEL, REFERENCE, screen
from tilewright.agent.state import State


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import os", "may not import os: only math, tilewright, typing"),
        ("from . import x", "may not import ."),
        ("from tilewright import *", "may not import *"),
        ("from tilewright import _core", "may not import _core"),
        ("from typing import get_type_hints", "may not import get_type_hints"),
        ("from typing import Optional as Annotated", "under another name"),
        ("def f(x): return x.__class__", "may not use `.__class__`"),
        ("def f(x): return '{0.real}'.format(x)", "may not use `.format`"),
        ("def f(x): return tw.sigmoidal(x)", "(the nearest: sigmoid"),
        ("def f(x): return f.export('there', x)", "may not use `.export`"),
        ("def g(eval): pass\ndef f(x): return eval(x)", "may not use `eval`"),
        ("eval = eval", "may not use `eval`"),
        ("def f(x: 'print(1)'): pass", "quoted, computed or aliased annotation"),
        ("T = 'print(1)'\ndef f(x: T): pass", "quoted, computed or aliased annotation"),
        ("def f(x: Annotated['print(1)', 't']): pass", "quoted, computed or aliased annotation"),
        ("def f(x, seen=[]): pass", "in a global or a default"),
        ("def f(x):\n global n", "may not use global"),
        ("def g(f): pass\n@g\ndef f(x): pass", "decorator other than tw.jit"),
        ("def float(): return []\nSEEN = float()", "may not rebind `float`"),
        ("class A: pass", "may not define a class"),
        ("while True: pass", "at the top level"),
        ("# coding: utf-7\n#+AAo-print(1)", "may not declare an encoding"),
        ("def f(:", "kernel.py:1: SyntaxError"),
        ("x = " + "-" * 50_000 + "1", "cannot be parsed"),
    ],
    ids=lambda text: text[:30],
)
def test_the_screen_refuses(source, message):
    with pytest.raises(Refused, match=re.escape(message)):
        screen(source, KERNEL, "kernel.py")


@pytest.mark.parametrize("use", ["np.lib", "np.ctypeslib", "np.save", "x.tofile", "x.ctypes", "np.testing"])
def test_a_reference_cannot_reach_files_or_modules(use):
    with pytest.raises(Refused, match=f"may not use `.{use.partition('.')[2]}`"):
        screen(f"import numpy as np\ndef f(x): return {use}", REFERENCE, "reference.py")


def test_the_screen_passes_the_languages_own_examples():
    guide = (Path(__file__).parents[3] / "docs" / "language.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    # The agent takes no containers, and draws no random numbers.
    examples = [example for example in examples if not re.search(r"layers|tw\.random", example)]
    assert len(examples) > 1
    for example in examples:
        whole = example if "def " in example else "def kernel(z, v):\n" + textwrap.indent(example, "    ")
        assert screen(whole, KERNEL, "kernel.py") is None
    local = (
        f"import math\n{HEAD}LOW = -float('inf') * math.sqrt(2)\ndef f(input, n: tw.Int | None): return input"
    )
    assert screen(local, KERNEL, "kernel.py") is None


def test_code_that_never_ends_is_stopped(gates, monkeypatch):
    gates.passes(SHIFT)
    monkeypatch.setattr(stages, "QUICK", 1)
    assert "did not finish in 1 s" in gates.refusal("def shift(x, bias):\n    while True:\n        pass\n")


def test_code_that_takes_too_much_memory_is_stopped(gates, monkeypatch):
    gates.passes(SHIFT)
    monkeypatch.setattr(sandbox, "_memory_limit", lambda: 2 * 10**9)
    refusal = gates.refusal("import numpy as np\ndef shift(x, bias):\n    return np.empty(2**29)\n")
    assert "MemoryError" in refusal
    assert "may use 2.00 GB" in refusal


def test_the_worker_has_no_credentials_and_leaves_nothing(monkeypatch):
    for name in ("OPENAI_API_KEY", "HF_TOKEN", "ANYTHING_ELSE"):
        monkeypatch.setenv(name, "made-up-for-this-test")
    monkeypatch.setenv("LIBRARY_PATH", "~/lib:/a~b:~")
    with closing(sandbox.Sandbox(State(specification=SHIFT), lambda: math.inf)) as box:
        box.run("plan.gate", 60)
        entries = Path(f"/proc/{box._worker.pid}/environ").read_text().strip("\0").split("\0")
    environment = dict(entry.split("=", 1) for entry in entries)
    assert "made-up-for-this-test" not in environment.values()
    assert environment["PATH"] == os.environ["PATH"]
    assert environment["LIBRARY_PATH"] == f"{Path.home()}/lib:/a~b:{Path.home()}"
    assert not Path(environment["HOME"]).exists()
