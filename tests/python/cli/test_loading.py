"""FILE.py:NAME, and each way to get it wrong."""

import sys

import pytest

from support import assert_equal
from tilewright.cli.errors import CommandError
from tilewright.cli.loading import load_function, load_kernel

KERNEL = """\
import numpy as np
import tilewright as tw

@tw.jit
def scale(x, factor=2):
    if x[0] > 0:  # é
        x = x * factor
    return x

def helper(x):
    return x
"""
INPUTS = "def example_inputs():\n    return {}\n"
RIGHT = KERNEL + INPUTS.format("np.ones(3)")


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
            del sys.modules[name]


def result_of(address):
    kernel, args, kwargs, _ = load_kernel(address)
    return kernel.interpret(*args, **kwargs)


@pytest.mark.parametrize(
    ("inputs", "factor"),
    [("np.ones(3)", 2), ("np.ones(3), 3", 3), ("[np.ones(3), 4]", 4), ("dict(factor=5, x=np.ones(3))", 5)],
)
def test_the_arguments_may_be_a_tensor_a_sequence_or_a_dict(tmp_path, inputs, factor):
    (tmp_path / "k.py").write_text(KERNEL + INPUTS.format(inputs))
    assert_equal(result_of("k.py:scale"), [factor] * 3)


@pytest.mark.parametrize(
    "data",
    [
        RIGHT.encode("utf-8-sig"),
        RIGHT.replace("\n", "\r\n").encode(),
        f"# coding: latin-1\n{RIGHT}".encode("latin-1"),
    ],
    ids=["bom", "crlf", "latin-1"],
)
def test_control_flow_finds_its_source_however_the_file_was_saved(tmp_path, data):
    (tmp_path / "k.py").write_bytes(data)
    assert_equal(result_of("k.py:scale"), [2, 2, 2])


def test_a_file_may_import_its_siblings_and_have_any_name(tmp_path):
    (directory := tmp_path / "a: b").mkdir()
    (directory / "sibling.py").write_text(RIGHT)
    (directory / "os.py").write_text(
        "from sibling import *\nif __name__ == '__main__':\n    raise SystemExit\n"
    )
    assert_equal(result_of("a: b/os.py:scale"), [2, 2, 2])
    assert hasattr(sys.modules["os"], "getcwd")


@pytest.mark.parametrize("name", ["hadamard", "tw.ops.hadamard"])
def test_the_kernel_may_be_one_of_the_library(tmp_path, name):
    (tmp_path / "k.py").write_text(
        KERNEL + "from tilewright.ops import hadamard\n" + INPUTS.format("np.ones(4)")
    )
    assert_equal(result_of(f"k.py:{name}"), [2, 0, 0, 0])


def test_one_file_for_kernel_and_reference_runs_once(tmp_path, capsys):
    (tmp_path / "k.py").write_text(RIGHT + "print('ran')")
    load_kernel("k.py:scale")
    assert load_function("./k.py:helper")(3) == 3
    assert capsys.readouterr().out == "ran\n"


@pytest.mark.parametrize(
    ("source", "address", "message"),
    [
        (RIGHT, "k.py", "name the kernel as FILE.py:NAME, not as 'k.py'"),
        (RIGHT, "k.py:", "as FILE.py:NAME"),
        (RIGHT, "other.py:scale", "there is no file other.py"),
        (RIGHT, ".:scale", "there is no file ."),
        (RIGHT, "k.py:scael", "k.py has no 'scael'; its kernels are scale"),
        ("", "k.py:scale", "it has no kernels"),
        (RIGHT, "k.py:helper", "helper in k.py is not a kernel: decorate it with @tw.jit"),
        (KERNEL, "k.py:scale", "k.py needs a function example_inputs()"),
        ("\nx = (1,,)\n", "k.py:scale", "SyntaxError: invalid syntax (k.py:2)\n    x = (1,,)"),
        ("\0", "k.py:scale", "null bytes"),
        ("import json\njson.loads('')\n", "k.py:scale", "(k.py:2)\n    json.loads('')"),
        ("import sys\nsys.exit(0)\n", "k.py:scale", "k.py cannot be loaded: SystemExit: 0 (k.py:2)"),
        (KERNEL + INPUTS.format("1 / 0"), "k.py:scale", "division by zero (k.py:13)\n    return 1 / 0"),
        (KERNEL + INPUTS.format(""), "k.py:scale", "a dict of arguments, or one tensor, not NoneType"),
        (
            KERNEL + INPUTS.format("()"),
            "k.py:scale",
            "example_inputs(): TypeError: scale() is missing argument 'x'",
        ),
        (RIGHT.replace("inputs()", "inputs(n)"), "k.py:scale", "missing 1 required positional argument: 'n'"),
        (RIGHT.replace("* factor", "* facter"), "k.py:scale", "(k.py:7)\n    x = x * facter"),
        (RIGHT.replace("* factor", "+ x[:2]"), "k.py:scale", "k.py:7)\n    x = x + x[:2]"),
    ],
    ids=range(18),
)
def test_a_mistake_is_named(tmp_path, source, address, message):
    (tmp_path / "k.py").write_text(source)
    with pytest.raises(CommandError) as error:
        load_kernel(address)
    assert message in str(error.value)
