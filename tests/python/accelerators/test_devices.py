"""Kernels on real accelerators. Each test skips unless its device is present."""

import importlib.util

import pytest
import torch

import tilewright as tw
from accelerators.cases import CASES, ONLY_ON_CUDA
from accelerators.runners import check_random_program, on_device
from benchmarks.gpu import timing
from benchmarks.gpu.workloads import WORKLOADS
from benchmarks.operator_kernels import KERNELS


@pytest.fixture(params=["cuda", "npu"])
def device(request):
    if not (hasattr(torch, request.param) and torch.get_device_module(request.param).is_available()):
        pytest.skip(f"there is no {request.param} device")
    if importlib.util.find_spec("tilelang") is None:
        pytest.skip("TileLang is not installed")
    return request.param


@pytest.mark.parametrize("case", CASES)
def test_an_operator_matches_its_reference(device, case):
    if device != "cuda" and case in ONLY_ON_CUDA:
        pytest.skip("this target refuses it")
    case(on_device(device))


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program_agrees_with_numpy(device, seed):
    check_random_program(seed, on_device(device))


@pytest.mark.parametrize("name", WORKLOADS)
def test_an_operator_is_right_at_its_real_size(device, name):
    assert timing.check(name, KERNELS[WORKLOADS[name].kernel], device) is None


@tw.jit
def add_into(total, x):
    total += x


def test_a_view_is_written_in_place(device):
    whole = torch.zeros(6, 10, device=device)
    add_into(whole[1:, 1::2], torch.ones(5, 5, device=device))
    assert whole.sum() == whole[1:, 1::2].sum() == 25


def test_arguments_that_overlap_or_lie_elsewhere_are_refused(device):
    x = torch.zeros(8, device=device)
    with pytest.raises(ValueError, match="'total' is written, and may overlap 'x'"):
        add_into(x[:5], x[3:])
    with pytest.raises(ValueError, match=f"'x' is on cpu, not on {device}"):
        add_into(x[:5], torch.zeros(5))
