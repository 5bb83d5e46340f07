"""Control flow on run-time values needs a function's source, and that source must be the function's."""

import importlib.util
import linecache

import pytest

import tilewright as tw
from support import assert_equal, f32

MODULE = """
import tilewright as tw

def straight(x):
    return x * 2

def branching(x, n: tw.Int):
    if n > 0:
        x = x + 1
        x = x * 2
    return x
"""


def load(path, text):
    path.write_text(text)
    specification = importlib.util.spec_from_file_location("kernels", path)
    module = importlib.util.module_from_spec(specification)
    exec(compile(text, path, "exec"), vars(module))
    return module


def test_without_source_only_run_time_control_flow_is_refused(python):
    script = """
        def straight(x):
            for i in range(3):
                x = x + i if x.ndim else x
            return x
        def branching(x, n: tw.Int):
            return x if n > 0 else -x
        def looping(x, n: tw.Int):
            for i in range(n):
                x = x + 1
        import linecache
        linecache.cache.clear()
        x = np.ones(1, np.float32)
        print(tw.jit(straight).interpret(x))
        for function in branching, looping:
            try:
                tw.jit(function).interpret(x, 1)
            except tw.CompileError as error:
                print(error)
    """
    result, *errors = python(script).splitlines()
    assert result == "[4.]"
    assert [error.split()[0] for error in errors] == ["branching", "looping"]
    assert all("its source is needed" in error for error in errors)


def test_a_notebook_cell(monkeypatch):
    name, cell = "<cell 1>", {"tw": tw}
    text = "kernel = tw.jit(lambda x, n: tw.exp(x) if n[0] > 0 else x)\n"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, [text], name))
    exec(compile(text, name, "exec"), cell)
    assert_equal(cell["kernel"].interpret(f32(0), f32(1)), [1])
    assert_equal(cell["kernel"].interpret(f32(0), f32(-1)), [0])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x + 1", "x + 2"),
        ("n > 0", "n < 0"),
        ("        x = x * 2", "    x = x * 2"),
        ("\nimport", "\n\nimport"),
    ],
)
def test_an_edit_after_the_import_does_not_change_the_meaning(tmp_path, old, new):
    path = tmp_path / "kernels.py"
    module = load(path, MODULE)
    path.write_text(MODULE.replace(old, new).replace("return x * 2", "return x * 3"))
    assert_equal(tw.jit(module.straight).interpret(f32(1)), [2])
    with pytest.raises(tw.CompileError, match="import it again"):
        tw.jit(module.branching).interpret(f32(1), 1)


def test_a_module_that_is_loaded_again_has_its_new_meaning(tmp_path):
    for shift in 1, 10:
        module = load(tmp_path / "kernels.py", MODULE.replace("x + 1", f"x + {shift}"))
        assert_equal(tw.jit(module.branching).interpret(f32(1), 1), [2 + 2 * shift])


def test_lambdas_on_one_line_are_told_apart():
    functions = (lambda x: x + 1 if x[0] > 0 else x), (lambda x: x + 2 if x[0] > 0 else x)
    assert [tw.jit(function).interpret(f32(1)) for function in functions] == [2, 3]


def test_a_rewritten_helper_is_still_guarded(jit):
    limit = 1

    def helper(x, floor=0.5):
        return x if x[0] > limit else x * floor

    kernel = jit(lambda x: helper(x))
    assert_equal(kernel(f32(2)), [2])
    limit = 3
    assert_equal(kernel(f32(2)), [1])


def test_run_time_assertions_are_kept_under_optimisation(python):
    (python.directory / "checked.py").write_text("def kernel(x):\n    assert x[0] > 0, 'negative'\n")
    script = """
        import checked
        try:
            tw.jit(checked.kernel).interpret(np.zeros(1))
        except ValueError as error:
            print(error)
    """
    assert "negative" in python(script, PYTHONOPTIMIZE="1")
