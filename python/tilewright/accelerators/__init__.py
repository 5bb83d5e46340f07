"""Calls of a kernel on an accelerator's tensors, which run the TileLang module that `emit` gives."""

import hashlib
import importlib.util
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch

from tilewright import modules
from tilewright.language.tracer import Specialisation

_PACKAGES = {"cuda": "tilelang", "npu": "tilelang-ascend"}
_SHARED_MEMORY = 227 << 10  # for each block, as on Hopper


def load(source: str) -> ModuleType:
    name = f"tilewright_emitted_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    if name not in sys.modules:
        sys.modules[name] = modules.from_source(source, name, f"{name}.py")
    return sys.modules[name]


def _target(name: str, device: torch.device) -> str:
    if device.type not in _PACKAGES or (device.type == "cuda" and torch.version.hip):
        raise ValueError(
            f"argument '{name}' is on device {device}, but kernels run on CPUs, NVIDIA GPUs and Ascend NPUs: "
            "pass .cpu()"
        )
    if importlib.util.find_spec("tilelang") is None:
        raise ImportError(
            f"argument '{name}' is on {device}, which needs: pip install {_PACKAGES[device.type]}"
        )
    if device.type == "npu":
        with torch.get_device_module("npu").device(device):
            platform = importlib.import_module("tilelang.utils.target").determine_platform("auto")
        return f"ascend-{platform.lower()}"
    gpu = torch.cuda.get_device_properties(device)
    if gpu.shared_memory_per_block_optin < _SHARED_MEMORY:
        raise ValueError(
            f"argument '{name}' is on {gpu.name}, whose blocks have "
            f"{gpu.shared_memory_per_block_optin >> 10} KiB of shared memory, but kernels are planned for "
            f"the {_SHARED_MEMORY >> 10} KiB of an H100"
        )
    return "cuda"


def run(
    specialisation: Specialisation, name: str, device: torch.device, values: Sequence[Any]
) -> tuple[Any, ...]:
    """`values` are the tensors and run-time scalars of a call, whose argument `name` is on `device`."""
    launcher = specialisation.launchers.get(device)
    if launcher is None:
        module = load(specialisation.program.emit(_target(name, device)))
        launcher = specialisation.launchers[device] = getattr(module, module.__all__[0])
    results = launcher(*values)
    return () if results is None else results if isinstance(results, tuple) else (results,)
