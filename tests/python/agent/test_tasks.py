import inspect
import runpy
from pathlib import Path

import pytest

from tilewright.agent.capture import transcribe

SUITE = runpy.run_path(Path(__file__).parents[3] / "benchmarks/agent/suite.py")
TASKS = {task.name: task for task in SUITE["TASKS"]}


def dynamic_axes(task):
    names, axes = list(inspect.signature(task.reference).parameters), {}
    for size, value in task.sizes.items():
        for name, a, b in zip(names, task.inputs(), task.inputs(**{size: value + 1}), strict=False):
            axes.setdefault(name, {}).update({i: size for i in range(a.dim()) if a.shape[i] != b.shape[i]})
    return axes


def transcribed(task, directory):
    source = transcribe(task.reference, task.name, task.inputs(), {}, dynamic=dynamic_axes(task))
    assert len(source.splitlines()) < 50
    (directory / "kernel.py").write_text(source)
    return runpy.run_path(directory / "kernel.py")[task.name]


SAMPLE = ("int8_linear", "cache_append", "moe_gate", "selective_scan")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.long] * (x not in SAMPLE)) for x in TASKS]
)
def test_a_transcribed_task_agrees_with_float64(name, tmp_path):
    TASKS[name].check(transcribed(TASKS[name], tmp_path))


def test_each_request_starts_with_the_references_signature():
    assert len(TASKS) == 20
    for name, task in TASKS.items():
        written = task.request.partition(":")[0].removeprefix(name)[1:-1].split(", ")
        declared = inspect.signature(task.reference).parameters.values()
        for text, parameter in zip(written, declared, strict=True):
            word, _, default = text.partition("=")
            assert (word, float(default) if default else parameter.empty) == (
                parameter.name,
                parameter.default,
            )


@pytest.mark.parametrize(
    ("name", "wrong", "message"),
    [
        ("softmax", lambda x: (x / 0.7001).softmax(-1), "values differ"),
        ("softmax", lambda x: (x / 0.7).softmax(-1).double(), "types or shapes differ"),
        ("softmax", lambda x: x.div_(0.7).softmax(-1), "values differ"),
        ("softmax", lambda x: (x[:32] / 0.7).softmax(-1), r"shapes differ at \{'rows': 49\}"),
        ("cache_append", lambda *_: None, "values differ"),
    ],
)
def test_the_check_refuses_a_wrong_kernel(name, wrong, message):
    with pytest.raises(SUITE["Wrong"], match=message):
        TASKS[name].check(wrong)
