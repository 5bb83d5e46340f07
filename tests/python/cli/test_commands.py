"""The commands, run as a user runs them."""

import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tilewright.cli.cases import CASES

WITHOUT = "import sys; sys.modules[{!r}] = None; from tilewright.cli import main; main()"


def tilewright(*arguments, without="torch", **environment):
    start = ["-c", WITHOUT.format(without)] if without else ["-m", "tilewright"]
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


def complaint_of(*arguments, **options):
    process = tilewright(*arguments, **options)
    assert process.returncode == 1
    (line,) = process.stderr.splitlines()
    assert line.startswith("error: ")
    return line


def test_demo_shows_checks_and_times_indexer_and_attention_without_pytorch():
    output = output_of("demo")
    assert "score = (tw.relu(q_index @ k_index.T) * w[:, :, None]).sum(axis=1)" in output
    assert "tw.softmax(q @ rows.mT * SCALE)" in output
    assert "131,072 keys" in output
    assert "match NumPy" in output
    for figure in (r"Time +[\d.]+ m?s", r"Share of peak +\d+% of [\d.,]+ GFLOP/s", r"Speed-up +[\d.]+x"):
        assert re.search(figure, output)


def test_bench_compares_with_both_peers_and_writes_json(tmp_path):
    output = output_of("bench", "tiny-t*h", "--json", tmp_path / "out.json", without=None)
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["threads"] == 2
    assert set(report["limits_per_second"]) == {"float32", "bfloat16", "int8", "memory", "update"}
    (case,) = report["cases"]
    assert case["name"] == "tiny-torch"
    assert set(case["peers"]) == {"PyTorch eager", "torch.compile"}
    assert all(name in output for name in ("tiny-torch", *case["peers"]))


def test_bench_without_pytorch_runs_alone_and_says_so(tmp_path):
    output = output_of("bench", "tiny", "--threads", 1, "--json", tmp_path / "out.json")
    assert "PyTorch is not installed" in output
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["threads"] == 1
    assert [(case["name"], case["peers"]) for case in report["cases"]] == [("tiny-numpy", {})]


def test_bench_writes_markdown_and_a_chart(tmp_path):
    pytest.importorskip("matplotlib")
    output_of("bench", "tiny", "--markdown", tmp_path / "out.md", "--chart", tmp_path / "out.svg")
    assert "| `tiny-numpy` | adding 16 floats, NumPy arguments |" in (tmp_path / "out.md").read_text()
    assert ElementTree.parse(tmp_path / "out.svg").getroot().tag.endswith("svg")


def test_a_chart_without_matplotlib_is_refused_before_any_measuring(tmp_path):
    process = tilewright("bench", "--chart", tmp_path / "out.svg", without="matplotlib")
    assert (process.returncode, process.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert "pip install matplotlib" in process.stderr


def test_a_pattern_that_matches_nothing_lists_the_cases():
    line = complaint_of("bench", "[nothing")
    assert "no case matches '[nothing'" in line
    assert all(case.name in line for case in CASES)


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        (["bench", "--threads", "0"], {}, "from 1 to 1024"),
        (["bench", "--json", "/dev/null/out.json"], {}, "/dev/null/out.json"),
        (["bench", "--markdown", "/dev/null/out.md"], {}, "/dev/null/out.md"),
        (["bench", "--chart", "/dev/null/out.svg"], {}, "/dev/null/out.svg"),
        (["bench", "--chart", "out.txt"], {}, "must end in one of .svg"),
        (["demo"], {"CXX": "no-such-compiler"}, "install GCC"),
        (["demo"], {"TILEWRIGHT_TARGET": "sse9"}, "portable"),
        (["demo"], {"TILEWRIGHT_CACHE_DIR": "/dev/null/cache"}, "TILEWRIGHT_CACHE_DIR"),
    ],
)
def test_a_failure_is_one_line_that_names_its_cause(arguments, environment, cause):
    assert cause in complaint_of(*arguments, **environment)
