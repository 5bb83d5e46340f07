"""The scripts that `make lint` runs, on made-up trees."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / ".ci"


@pytest.fixture
def complaints(tmp_path):
    def complaints(script, files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        run = subprocess.run([sys.executable, SCRIPTS / script, tmp_path], capture_output=True, text=True)
        assert run.returncode == bool(run.stderr)
        return run.stderr.splitlines()

    return complaints


def test_includes_may_point_down(complaints):
    files = {
        "include/tilewright/a.h": "#include <vector>",
        "tilelib/a.h": '#include "b.h"',
        "tilelib/b.h": "",
        "src/ir/a.h": "#include <tilewright/a.h>",
        "src/backends/a.h": '#include "ir/a.h"',
        "src/backends/cpu/products/a.h": '#include "backends/a.h"',
        "src/backends/cpu/a.h": '#include "backends/cpu/products/a.h"',
        "src/jit/a.cpp": '#include "backends/cpu/a.h"\n#include "tilelib/a.h"',
    }
    assert complaints("check_includes.py", files) == []


@pytest.mark.parametrize(
    ("folder", "spelling", "other"),
    [
        ("include", '"ir/b.h"', "src/ir"),
        ("include", '"../src/ir/b.h"', "src/ir"),
        ("tilelib", "<support/b.h>", "src/support"),
        ("src/runtime", '"ir/b.h"', "src/ir"),
        ("src/passes", '"backends/cpu/b.h"', "src/backends/cpu"),
        ("src/backends/device", '"backends/cpu/b.h"', "src/backends/cpu"),
    ],
)
def test_an_include_that_points_up_or_sideways_is_named(complaints, folder, spelling, other):
    files = {f"{folder}/a.h": f"#pragma once\n#  include {spelling}", f"{other}/b.h": ""}
    assert complaints("check_includes.py", files) == [
        f"{folder}/a.h:2: includes {other}/b.h, but {other} is not below {folder}"
    ]


@pytest.mark.parametrize(
    ("one", "other", "back"),
    [("passes/x", "passes/y", "passes/x"), ("ir/x/u", "ir/y", "ir/x/v")],
)
def test_a_cycle_is_named_by_its_rarer_direction(complaints, one, other, back):
    files = {
        f"src/{one}/a.h": f'#include "{other}/b.h"\n#include "{other}/b.h"',
        f"src/{other}/b.h": f'#include "{back}/c.h"',
        f"src/{back}/c.h": "",
    }
    (line,) = complaints("check_includes.py", files)
    assert line.startswith(f"src/{other}/b.h:1: includes src/{back}/c.h, which closes the cycle")


def test_a_new_directory_needs_a_place_in_the_table(complaints):
    assert complaints("check_includes.py", {"src/new/a.h": ""}) == ["src/new is not in LAYERS"]


def test_a_private_name_stays_in_its_package(complaints):
    files = {
        "python/top/one/a.py": "",
        "python/top/one/inner/b.py": "from top.one.a import _x\nfrom top import _core",
        "python/top/two/c.py": "from os import _exit\nfrom top.one.a import x, _y\nfrom ..one.a import _z",
    }
    assert complaints("check_private_names.py", files) == [
        "python/top/two/c.py:2: _y is private to top.one.a",
        "python/top/two/c.py:3: _z is private to one.a",
    ]
