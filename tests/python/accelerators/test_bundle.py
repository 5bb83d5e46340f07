"""A sample of `make gpu-bundle`, as far as it goes with nvcc and no GPU."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import tilewright as tw
from accelerators import bundle, cases
from accelerators.recording import record_case, record_random_program
from benchmarks.gpu import building, formulas
from benchmarks.gpu.checking import replay
from benchmarks.gpu.comparing import mistake, selection_error
from benchmarks.gpu.workers import Worker
from fuzz import generate, load
from tilewright.tools.cuda import cuda_project

needs_cuda_tools = pytest.mark.skipif(
    not (os.environ.get("CI") or (shutil.which("nvcc") and importlib.util.find_spec("tilelang"))),
    reason="there is no nvcc or no TileLang",
)
WITH_PRODUCTS = "matmul, 4|attention, 8|^indexer, 1,024|sparse attention, 1,024"
SAMPLE = "attention, 8|sparse attention, 1,024|matmul, 4|KDA, 4|layer_norm, |^scan_and|^the_least"


@needs_cuda_tools
@pytest.mark.parametrize(("only", "programs"), [(SAMPLE, 2), pytest.param("", 100, marks=pytest.mark.long)])
def test_a_bundle_builds_and_its_products_are_fed_to_the_tensor_cores(
    only, programs, tmp_path, monkeypatch, capfd
):
    triton = Path(importlib.util.find_spec("triton").origin).parent  # PyTorch's, which has cuobjdump
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{triton}/backends/nvidia/bin")
    manifest = bundle.write_bundle(tmp_path, only, programs, schedules=1, jobs=2)
    assert manifest["exports"] == {}  # which would name one that needs too much shared memory
    assert "the race remains" not in capfd.readouterr().err
    # TileLang names its copy so where it moves a load, which may be out of the load's guard.
    assert not [file for file in tmp_path.glob("libraries/*/kernels.cu") if "_local_cast" in file.read_text()]
    built = building.build(tmp_path, [folder.name for folder in (tmp_path / "libraries").iterdir()], jobs=2)
    assert {name: x["error"] for name, x in built.items() if "error" in x} == {}
    for name, (schedule,) in manifest["workloads"].items():
        kernels = built[schedule["library"]]["kernels"].values()
        assert kernels and not any(kernel["spilled bytes"] for kernel in kernels), name
        if re.search(WITH_PRODUCTS, name):
            fed = [{*x["uses"]} & {"UTMALDG", "LDGSTS"} for x in kernels if {*x["uses"]} & {"HGMMA", "HMMA"}]
            assert fed and all(fed) and any("HGMMA" in kernel["uses"] for kernel in kernels), name


@needs_cuda_tools
@pytest.mark.parametrize("tool", ["nvcc", pytest.param("cmake", marks=pytest.mark.long)])
def test_an_export_builds_by_itself(tool, tmp_path):
    (tmp_path / "k.py").write_text(
        "import torch, tilewright as tw\n"
        "example_inputs = lambda: (torch.empty(2, 8, device='meta'), torch.empty(8, device='meta'))"
    )
    command = [
        sys.executable,
        "-m",
        "tilewright",
        "export",
        "k.py:tw.ops.rms_norm",
        "a b",
        "--target",
        "cuda",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    folder = tmp_path / "a b"
    assert "MIT License" in (folder / "third_party" / "LICENSE.tilelang").read_text()
    assert "Redistribution and use" in (folder / "third_party" / "LICENSE.cutlass").read_text()
    steps = {"nvcc": ["nvcc --options-file nvcc.options"], "cmake": ["cmake -B build", "cmake --build build"]}
    for step in steps[tool]:
        subprocess.run(step.split(), cwd=folder, check=True)
    (library,) = folder.rglob("libtw_rms_norm.so")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "tw_rms_norm.h"\nint main(void) {\n'
        '  int status = tw_rms_norm(0, 0, 0, 0);\n  printf("%d %s", status, tw_rms_norm_error());\n}\n'
    )
    link = [library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["cc", "-std=c99", f"-I{folder}/include", "main.c", *link], cwd=tmp_path, check=True)
    assert subprocess.check_output(["./a.out"], cwd=tmp_path, text=True) == "1 x: it is null"


def test_cuda_goes_with_no_other_target(tmp_path):
    with pytest.raises(ValueError, match="or cuda alone"):
        tw.ops.rms_norm.export(tmp_path, torch.ones(2, 8), torch.ones(8), targets=["cuda", "portable"])


def test_a_recording_accepts_the_right_kernel_and_no_other():
    first, failing = record_case(cases.scan_and_scatter).calls
    right = cases.tally.interpret
    assert replay(first, right, "cpu") is replay(failing, right, "cpu") is None
    assert "result 0 is wrong in" in replay(first, lambda *x: right(*x) + 1e-3, "cpu")
    assert "argument 0 is wrong in" in replay(first, lambda x, *rest: right(x.clone(), *rest), "cpu")
    assert replay(failing, lambda *x: None, "cpu").startswith("raises None, not IndexError")


def test_a_random_program_is_recorded_with_its_bounds():
    calls = record_random_program(1).calls
    assert all(call["checks"] for call in calls)
    assert [replay(call, load(generate(1)).interpret, "cpu") for call in calls] == [None] * 3


@pytest.mark.parametrize(
    ("positions", "error"),
    [([0, 2], 0), ([2, 1], 0.5), ([0, 0], torch.inf), ([0, 3], torch.inf), ([0, -1], torch.inf)],
)
def test_a_selection_is_judged_by_its_scores(positions, error):
    assert selection_error(torch.tensor([positions]), torch.tensor([[4.0, 2, 3, -torch.inf]])) == error


def test_the_chunked_peer_of_kda_computes_the_recurrence():
    inputs = [torch.from_numpy(x).double() for x in cases.kda_inputs(20, 2, 8, 8)]
    states = torch.zeros(2, 2, 8, 8, dtype=torch.float64)
    by_tokens = torch.stack([formulas.kda_token(states[0], *token) for token in zip(*inputs, strict=True)])
    chunks = zip(*(x.split(10) for x in inputs), strict=True)
    assert mistake(torch.cat([formulas.kda_chunk(states[1], *x) for x in chunks]).float(), by_tokens) is None
    assert mistake(tw.ops.kda.interpret(*inputs)[0].float(), by_tokens) is None


def test_a_worker_outlives_a_failure_a_crash_and_a_hang():
    worker = Worker(time.monotonic() + 200)
    assert "ValueError" in worker.call(100, int, "one")["error"]
    assert worker.call(100, os._exit, 1) == {"error": "its process died"}
    assert worker.call(0.2, time.sleep, 100) == {"error": "it did not end in 0 s"}
    assert worker.call(100, dict) == {}
    worker.close()


@needs_cuda_tools
def test_kernels_whose_only_shared_memory_differs_in_type_name_it_apart():
    kernel = tw.jit(lambda x, y: (x.sum(axis=1), y.sum(axis=1)))
    program = kernel._trace_dense(torch.empty(300, 4096), torch.empty(500, 8192, dtype=torch.int32))
    declared = re.findall(r"extern __shared__ \S+ (\w+) (\w+)", cuda_project(program).files["kernels.cu"])
    assert len({dtype for dtype, _ in declared}) == len({name for _, name in declared}) == 2
