"""Emitted Ascend modules in the real TileLang-Ascend, as far as it goes without Huawei's toolkit.

It will lower programs that cannot compile or that overrun a buffer, so its output is checked for those too.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from accelerators import cases
from accelerators.cases import ONLY_ON_CUDA
from accelerators.runners import emitted

CASES = [case for case in cases.CASES if case not in ONLY_ON_CUDA]
SAMPLE = set(cases.SAMPLE) - {cases.paged_attention, cases.floats_follow_ieee}  # slow to lower for Ascend
LOWERED = [pytest.param(case, marks=[pytest.mark.long] * (case not in SAMPLE)) for case in CASES]
HERE = Path(__file__).parent
PYTHON = HERE.parents[2] / ".venv" / "ascend" / "bin" / "python"
KIBIBYTES = {"ub": 184, "l1": 512, "l0c": 128}
ITEM_BYTES = {"float": 4, "int": 4, "int64_t": 8, "half": 2, "bfloat16_t": 2, "int8_t": 1, "uint8_t": 1}

pytestmark = [
    pytest.mark.skipif(not (os.environ.get("CI") or PYTHON.exists()), reason="run make test-accelerators"),
    pytest.mark.xdist_group("ascend"),
]


@pytest.fixture(scope="module")
def lowered(tmp_path_factory, pytestconfig):
    """Emulation makes each start slow, so one process lowers them all. The two chips take turns."""
    directory = tmp_path_factory.mktemp("ascend")
    for number, case in enumerate(CASES):
        if (case in SAMPLE) != pytestconfig.getoption("--long"):
            (directory / f"{case.__name__}.py").write_text(emitted(case, f"ascend-a{2 + number % 2}"))
    subprocess.run([PYTHON, HERE / "lower_ascend.py", *directory.iterdir()], check=True, cwd=directory)
    return directory


def sources(directory, case, generator):
    for error in directory.glob(f"{case.__name__}.*.{generator}.error"):
        pytest.fail(error.read_text())
    found = [path.read_text() for path in directory.glob(f"{case.__name__}.*.{generator}.cpp")]
    assert len(found) == (directory / f"{case.__name__}.py").read_text().count("def _stage") > 0
    return found


@pytest.mark.parametrize("generator", ["ascendc", "pto"])
@pytest.mark.parametrize("case", LOWERED)
def test_tilelang_lowers_a_module_to_well_formed_source(lowered, case, generator):
    if (case, generator) == (cases.integers_wrap, "pto"):
        pytest.skip("that generator has no tiles of int64")
    for source in sources(lowered, case, generator):
        assert "__global__" in source
        assert not re.search(r"[(=,] +\w+ condval\w*;", source), "a statement is inside another"
        for arguments in re.findall(r"tl::ascend::copy_\w+<(.*?)>\(", source):
            assert re.fullmatch(r"(\w+, )+(layout::RowMajor, )?\d+(, \d+)*", arguments), "a size is dynamic"


@pytest.mark.parametrize("case", LOWERED)
def test_the_buffers_fit_where_tilelang_has_put_them(lowered, case):
    for source in sources(lowered, case, "ascendc"):
        placed = re.findall(r"ascend_(\w+)\.GetWithOffset<(\w+)>\((\d+), (\d+)\)", source)
        assert placed
        for memory, dtype, items, start in placed:
            assert int(start) % 32 == 0
            assert int(start) + int(items) * ITEM_BYTES[dtype] <= KIBIBYTES[memory] << 10
