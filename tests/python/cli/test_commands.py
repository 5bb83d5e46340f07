"""The commands, run as a user runs them."""

import json
import os
import re
import subprocess
import sys
from functools import partial
from xml.etree import ElementTree

import pytest

from tilewright.bench import measure, peers
from tilewright.bench.cases import CASES
from tilewright.tools import allocator, machine

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None"
SMALL = f"""{WITHOUT_TORCH}
from tilewright.cli import demo
from tilewright.tools import machine
demo.KEYS, machine._TASKS = 4096, 8
"""


def tilewright(*arguments, prelude=SMALL, **environment):
    start = ["-c", f"{prelude}\nfrom tilewright.cli import main; main()"]
    return subprocess.run(
        [sys.executable, *start, *map(str, arguments)],
        env={**os.environ, "COLUMNS": "120", **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )


def output_of(*arguments, **options):
    process = tilewright(*arguments, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture
def complaint_of(run):
    def complaint_of(*arguments, **environment):
        (line,) = run(*arguments, status=1, **environment).splitlines()
        assert line.startswith("error: ")
        return line

    return complaint_of


def test_demo_shows_checks_and_times_indexer_and_attention_without_pytorch():
    output = output_of("demo", prelude=WITHOUT_TORCH)
    assert "score = (tw.relu(q_index @ k_index.T) * w[:, :, None]).sum(axis=1)" in output
    assert "tw.softmax(q @ rows.mT * SCALE)" in output
    assert "131,072 keys" in output
    assert "match NumPy" in output
    for figure in (r"Time +[\d.]+ m?s", r"Share of peak +\d+% of [\d.,]+ GFLOP/s", r"Speed-up +[\d.]+x"):
        assert re.search(figure, output)


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_bench_compares_with_both_peers_and_writes_json(run, tmp_path, monkeypatch, request, backend):
    torch = pytest.importorskip("torch")
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr(machine, "_TASKS", 8)
    monkeypatch.setattr(allocator, "reuse_freed_memory", lambda: False)  # it cannot be undone
    with torch.enable_grad():  # puts back what the command changes
        output = run("bench", "tiny-t*h", "--json", "out.json", COLUMNS="120")
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["threads"] == 2
    assert report["peers_take_fresh_pages"]
    assert set(report["limits_per_second"]) == {"float32", "bfloat16", "int8", "memory", "update"}
    (case,) = report["cases"]
    assert case["name"] == "tiny-torch"
    assert set(case["peers"]) == {"PyTorch eager", "torch.compile"}
    assert all(name in output for name in ("tiny-torch", *case["peers"]))


def test_bench_without_pytorch_runs_alone_and_writes_json_markdown_and_a_chart(tmp_path):
    files = {"--json": "out.json", "--markdown": "out.md", "--chart": "out.svg"}
    options = [word for option, name in files.items() for word in (option, tmp_path / name)]
    assert "PyTorch is not installed" in output_of("bench", "tiny", "--threads", 1, *options)
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["threads"] == 1
    assert [(case["name"], case["peers"]) for case in report["cases"]] == [("tiny-numpy", {})]
    assert "| `tiny-numpy` | adding 16 floats, NumPy arguments |" in (tmp_path / "out.md").read_text()
    assert ElementTree.parse(tmp_path / "out.svg").getroot().tag.endswith("svg")


def test_a_benchmark_that_measures_nothing_writes_nothing(run, tmp_path, monkeypatch):
    def interrupted(case, torch):
        raise KeyboardInterrupt

    monkeypatch.setattr(peers, "load_torch", lambda: None)
    monkeypatch.setattr(measure, "machine_limits", dict)
    monkeypatch.setattr(measure, "result_of", interrupted)
    run("bench", "tiny", "--json", "out.json", "--markdown", "out.md", status=130)
    assert list(tmp_path.iterdir()) == []


def test_a_chart_without_matplotlib_is_refused_before_any_measuring(complaint_of, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in complaint_of("bench", "--chart", "out.svg")
    assert list(tmp_path.iterdir()) == []


def test_a_pattern_that_matches_nothing_lists_the_cases(complaint_of):
    line = complaint_of("bench", "[nothing")
    assert "no case matches '[nothing'" in line
    assert all(case.name in line for case in CASES)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--threads", "0"], "from 1 to 1024"),
        (["--json", "/dev/null/out.json"], "/dev/null/out.json"),
        (["--markdown", "/dev/null/out.md"], "/dev/null/out.md"),
        (["--chart", "/dev/null/out.svg"], "/dev/null/out.svg"),
        (["--chart", "out.txt"], "must end in one of .svg"),
    ],
)
def test_a_bad_option_is_one_line_that_names_its_cause(complaint_of, options, cause):
    assert cause in complaint_of("bench", *options)


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"CXX": "no-such-compiler"}, "install GCC"),
        ({"TILEWRIGHT_TARGET": "sse9"}, "portable"),
        ({"TILEWRIGHT_CACHE_DIR": "/dev/null/cache"}, "TILEWRIGHT_CACHE_DIR"),
    ],
)
def test_a_bad_environment_is_one_line_that_names_its_cause(environment, cause):
    process = tilewright("demo", **environment)
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1 and line.startswith("error: ") and cause in line
