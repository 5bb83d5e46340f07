"""The author's tools as subcommands."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright import _core
from tilewright.cli.app import clear
from tilewright.cli.errors import CommandError
from tilewright.tools import machine

EXAMPLES = Path(__file__).parents[3] / "examples" / "tools"
SOURCE = """\
import numpy as np
import tilewright as tw

@tw.jit
def double(x, at=0):
    with tw.label("[/red]"):
        return x * 2 + 0 * x[x[0].astype(tw.int32)]

def example_inputs():
    return np.full(8, {}, np.float32)

def triple(x):
    return x * 3

def wait(x):
    print("waiting", flush=True)
    input()
"""
CLASH = """\
import numpy as np
import tilewright as tw

@tw.jit
def loss(x, targets, seconds: tw.Float):
    return (x - targets) * seconds

def example_inputs():
    return dict(x=np.ones(9, np.float32), targets=np.ones(9, np.float32), seconds=-2.0)
"""


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    (tmp_path / "k.py").write_text(SOURCE.format(1))
    (tmp_path / "outside.py").write_text(SOURCE.format(99))
    monkeypatch.setattr(machine, "best_rate", lambda resource, threads: 1e10)  # to measure takes seconds


def test_the_example_verifies_against_its_reference(run):
    output = run("verify", EXAMPLES / "indexer.py:indexer", "--reference", EXAMPLES / "reference.py:indexer")
    assert output.startswith("PASSED: indexer against indexer (NumPy, float64)")


def test_verify_exits_with_1_and_shows_the_difference(run):
    output = run(
        "verify", "k.py:double", "--reference", "k.py:triple", "--seed", 3, "--tolerance", 0.01, status=1
    )
    assert "Seed 3; tolerance 0.01" in output
    assert "[0] is 2, not 3" in output


def test_explain_prints_labels_as_they_are_and_writes_a_page(run, tmp_path):
    assert "[/red]" in run("explain", "k.py:double", "--html", "page.html")
    assert "double" in (tmp_path / "page.html").read_text()


def test_profile_writes_a_trace_and_a_page(run, tmp_path):
    assert "1 thread" in run("profile", "k.py:double", "--threads", 1, "--html", "page.html")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "double" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("place", [["out"], ["--out", "out"]])
def test_export_writes_a_project(run, tmp_path, place):
    assert str(tmp_path / "out") in run("export", "k.py:double", *place, "--target", "portable")
    assert (tmp_path / "out" / "CMakeLists.txt").is_file()


def test_a_kernels_parameters_may_have_the_names_of_options(run, tmp_path):
    (tmp_path / "clash.py").write_text(CLASH)
    assert "Default" in run("tune", "clash.py:loss", "--seconds", 0.1)
    run("export", "clash.py:loss", "out", "--target", "portable")
    assert "targets" in (tmp_path / "out" / "include" / "tw_loss.h").read_text()


def test_the_trace_outlives_a_failure_to_measure_the_machine(run, tmp_path, monkeypatch):
    def refuse(resource, threads):
        raise OSError("no probe")

    monkeypatch.setattr(machine, "best_rate", refuse)
    assert "no probe" in run("profile", "k.py:double", status=1)
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    "command",
    [
        "explain k.py:double --html {}",
        "profile k.py:double --trace {}",
        "profile k.py:double --html {}",
        "emit k.py:double --target cuda --out {}",
        "export k.py:double {}",
        "bench --json {}",
        "bench --markdown {}",
    ],
)
def test_no_command_replaces_the_kernels_source(run, tmp_path, command):
    (tmp_path / "link").symlink_to("k.py")
    for name in "k.py", "link":
        output = run(*command.format(name).split(), status=1)
        assert output.startswith("error: ") and name in output
    assert (tmp_path / "k.py").read_text() == SOURCE.format(1)
    assert {path.name for path in tmp_path.iterdir()} == {"k.py", "link", "outside.py"}


def test_profile_replaces_its_own_trace_and_no_other(run, tmp_path):
    for _ in range(2):
        assert "Wrote trace.json" in run("profile", "k.py:double")
    (tmp_path / "trace.json").write_text('{"traceEvents": []}')
    assert "trace.json is not a trace that Tilewright wrote" in run("profile", "k.py:double", status=1)
    assert (tmp_path / "trace.json").read_text() == '{"traceEvents": []}'


def test_a_module_that_goes_to_a_stream_is_all_that_goes_there(run, tmp_path):
    command = "emit", "k.py:double", "--target", "cuda"
    assert run(*command, "--out", "m.py") == "Wrote m.py\n"
    assert run(*command, "--out", "/dev/stdout") == run(*command) == (tmp_path / "m.py").read_text()


def test_a_cache_that_is_not_cleared_is_an_error(run, tmp_path):
    assert "Not a directory" in run("cache", "clear", status=1, TILEWRIGHT_CACHE_DIR=str(tmp_path / "k.py"))
    assert "0 kernels" in run("cache", "clear", TILEWRIGHT_CACHE_DIR=str(tmp_path / "missing"))


def test_kernels_that_stay_in_the_cache_are_an_error(monkeypatch):
    monkeypatch.setattr(_core, "clear_cache", lambda: None)  # permissions would not stop root
    monkeypatch.setattr(_core, "cache_usage", lambda: (2, 100))
    with pytest.raises(CommandError, match=r"could not be removed \(2 kernels, 100 B\)"):
        clear()


def test_info_names_everything_and_clearing_the_cache_spares_other_files(run, tmp_path):
    cache = tmp_path / "cache"
    environment = {"TILEWRIGHT_CACHE_DIR": str(cache), "XDG_DATA_HOME": str(tmp_path / "data")}
    assert "double" in run("tune", "k.py:double", "--seconds", 0.1, **environment)
    (cache / "notes.txt").write_text("mine")
    output = run("info", **environment)
    assert re.findall(r"^\w+", output, re.M) == [
        "Version",
        "CPU",
        "Target",
        "Compiler",
        "Threads",
        "Cache",
        "Tunings",
    ]
    assert "unavailable" not in output
    assert all(target in output for target in _core.usable_targets())
    assert re.search(rf"{re.escape(str(cache))} \([1-9]\d* kernel", output)

    run("cache", "clear", **environment)
    assert not list(cache.rglob("*.so"))
    assert (cache / "notes.txt").read_text() == "mine"


def test_info_gives_the_rest_when_there_is_no_compiler(run):
    output = run("info", CXX="no-such-compiler")
    assert re.search(r"Compiler +unavailable: .*install GCC", output)
    assert output.count("unavailable") == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["explain", "k.py:tripel"], "its kernels are double"),
        (["explain", "k.py:double", "--html", "missing/page.html"], "missing/page.html"),
        (["profile", "k.py:double", "--threads", 0], "from 1 to 1024"),
        (["tune", "k.py:double", "--threads", 10**30], f"--threads {10**30} is out of range"),
        (["bench", "--threads", 2**31], "out of range"),
        (["profile", "outside.py:double"], "99"),
        (["verify", "k.py:double", "--reference", "k.py:tripel"], "its functions are double, triple, wait"),
        (["profile", "k.py:double", "--html", "trace.json"], "two outputs cannot both go to"),
        (["export", "k.py:double"], "give one directory"),
    ],
)
def test_a_mistake_is_a_message(run, arguments, cause):
    output = run(*arguments, status=1)
    assert output.startswith("error: ")
    assert cause in output


def test_ctrl_c_ends_a_command_quietly(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-B", "-m", "tilewright", "verify", "k.py:double", "--reference", "k.py:wait"],
        cwd=tmp_path,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    ) as process:
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130
        assert process.stderr.read().strip() == ""
