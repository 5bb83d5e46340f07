import re
import subprocess
import sys
from pathlib import Path

import pytest

TUTORIALS = Path(__file__).parents[2] / "examples" / "tutorials"


@pytest.mark.parametrize("name", ["01_fused_norm", "02_attention", "03_paged_ragged", "04_your_own_format"])
def test_a_tutorial_checks_and_times_its_kernel(name):
    script = TUTORIALS / f"{name}.py"
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.startswith("Correct for ")
    assert re.search(r"[\d.]+ ms.*\sNumPy takes [\d.]+ ms", process.stdout)
