"""The host's side of a CUDA export, and its PyTorch wrapper, over a stand-in for CUDA that runs no kernel."""

import contextlib
import ctypes
import os
import re
import runpy
import shutil
import subprocess
import types
from pathlib import Path
from typing import Annotated

import pytest
import torch

import tilewright as tw
from accelerators.recording import to_torch
from ops.batches import Requests
from support import bfloat16, random
from tilewright import Tensor

pytestmark = [
    pytest.mark.skipif(not (os.environ.get("CI") or shutil.which("nvcc")), reason="there is no nvcc"),
    pytest.mark.xdist_group("cuda host"),
]


@tw.jit(dynamic="t n")
def rows(x: Annotated[Tensor, "t n"], at: Annotated[Tensor, "4"], stream: tw.Int, errno: tw.Float):
    assert stream > 0, f'the "stream" is {stream}'
    return x[at] * errno, x.sum()


def rows_call(width=1):
    return torch.ones(5, width), torch.arange(4, dtype=torch.int32), 1, 0.5


def kda_call(tokens):
    return *(torch.zeros(tokens, 2, 128) for _ in "qkvg"), torch.zeros(tokens, 2)


def indexer_call(count):
    requests = Requests([1] * count, [100] * count, page=16)
    q, k = random(count, 16, 64, dtype=bfloat16), random(requests.pages, 16, 64, dtype=bfloat16)
    return {
        name: to_torch(x)
        for name, x in {"q": q, "k": k, "weights": random(count, 16), **requests.arguments}.items()
    }


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """One library for all, in the folder of each one's wrapper."""
    root, source = (
        tmp_path_factory.mktemp("host"),
        f'#include "{Path(__file__).with_name("fake_cuda.inc")}"\n',
    )
    programs = [
        rows._trace_dense(*rows_call()),
        tw.ops.kda._trace_dense(*kda_call(3)),
        tw.ops.lightning_indexer._trace_dense(**indexer_call(2), topk=8),
    ]
    libraries = []
    for program in programs:
        library, _, files = program.export_cuda({}, "")
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        (root / f"lib{library}.so").symlink_to("all.so")
        source += files["interface.cpp"] + "".join(
            f"void {library}_parts::{stage}(const cuda::Launch& launch) {{ fake_stage(launch); }}\n"
            for stage in re.findall(r"void (stage\d+)", files["interface.cpp"])
        )
        libraries.append(library)
    (root / "all.cpp").write_text(source + '#include "runtime.cpp"\n')
    includes = [f"-I{x}" for x in ("include", "tilewright", "tilewright/include", "tilewright/src")]
    command = [
        "nvcc",
        "-std=c++20",
        *includes,
        "-shared",
        "-Xcompiler=-fPIC",
        "-cudart=none",
        "-Xlinker=-Bsymbolic,--no-undefined",
    ]
    subprocess.run([*command, "all.cpp", "-o", "all.so"], cwd=root, check=True)
    return root


class Fake:
    def __init__(self, root):
        self.root, self.library = root, ctypes.CDLL(str(root / "all.so"))
        for name in "launches", "allocations", "room":
            setattr(self, name, ctypes.c_int64.in_dll(self.library, name))
        self.failure = (ctypes.c_int64 * 3).in_dll(self.library, "failure")
        self.room.value, self.failure[0] = 1 << 30, -1

    def wrapper(self, name, change=("", "")):
        source = (self.root / f"tw_{name}_torch.py").read_text().replace('DEVICE = "cuda"', 'DEVICE = "cpu"')
        (file := self.root / "wrapper.py").write_text(source.replace(*change))
        return runpy.run_path(str(file))[name]

    def count_launches(self, call):
        before = self.launches.value
        call()
        return self.launches.value - before


@pytest.fixture
def fake(built, monkeypatch):
    monkeypatch.setattr(torch.cpu, "device", contextlib.nullcontext, raising=False)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=0))
    yield (own := Fake(built))
    assert own.allocations.value == 0


def test_results_have_the_shapes_of_each_call_and_views_are_copied(fake):
    x, *rest = rows_call(width=6)
    assert [y.shape for y in fake.wrapper("rows")(x[:, ::2], *rest)] == [(4, 3), ()]


def test_a_failed_assertion_and_a_bad_index_read_as_on_the_cpu(fake):
    kernel, (x, at, _, scale) = fake.wrapper("rows"), rows_call()
    with pytest.raises(ValueError, match=r'^the "stream" is -3 \(test_cuda_host.py:\d+\)$'):
        kernel(x, at, -3, scale)
    with pytest.raises(IndexError) as on_cpu:
        rows(x, torch.tensor([0, 9, 0, 0], dtype=torch.int32), 1, scale)
    fake.failure[:] = 1, 9, 5
    with pytest.raises(IndexError) as exported:
        kernel(x, at, 1, scale)
    assert str(exported.value) == str(on_cpu.value).replace(f"{Path(__file__).parent}/", "")


def test_wrong_arguments_are_named(fake):
    kernel, (x, at, *scalars) = fake.wrapper("rows"), rows_call()
    with pytest.raises(TypeError, match=r"'x' must be torch\.float32, not torch\.float16"):
        kernel(x.half(), at, *scalars)
    with pytest.raises(ValueError, match=r"at: axis 0.* must have size 4, not 3"):
        kernel(x, at[:3], *scalars)
    with pytest.raises(TypeError, match="x: it is not on a CUDA device"):
        fake.wrapper("rows", ("on_cuda, sizes = 2", "on_cuda, sizes = 1"))(x, at, *scalars)
    with pytest.raises(ValueError, match="x: on a GPU it must be aligned to 16 bytes"):
        fake.wrapper("rows", ("% 32 == 0", "% 4 == 0"))(x[1:], at, *scalars)


def test_a_lack_of_memory_is_an_error(fake):
    fake.room.value = 0
    with pytest.raises(torch.cuda.OutOfMemoryError, match="no room for the workspace"):
        fake.wrapper("rows")(*rows_call())


def test_a_library_from_another_export_is_not_called(fake):
    with pytest.raises(ImportError, match=r"was built from an earlier export: in .* run `nvcc"):
        fake.wrapper("rows", ('DIGEST = "', 'DIGEST = "another'))(*rows_call())


def test_kda_has_two_launches_at_any_length(fake):
    kernel = fake.wrapper("kda")
    assert [fake.count_launches(lambda n=n: kernel(*kda_call(n))) for n in (3, 1000)] == [2, 2]


def test_the_paged_indexer_takes_all_its_requests_in_the_same_launches(fake):
    kernel = fake.wrapper("lightning_indexer")
    few, many = (fake.count_launches(lambda n=n: kernel(**indexer_call(n))) for n in (2, 40))
    assert few == many
