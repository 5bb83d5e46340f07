"""What a workload consists of, and the makings that they share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.cli.errors import CommandError
from tilewright.cli.machine import Resource

Array = NDArray[Any]


@dataclass(frozen=True)
class Workload:
    kernel: Callable[..., object]
    # Given the `torch` module, which only the benchmark imports, the same operator in PyTorch.
    peer: Callable[[ModuleType], Callable[..., object]] | None
    arguments: tuple[Array, ...]
    # How far results are from the float64 reference, as a fraction of its largest magnitude.
    error: Callable[..., float]
    tolerance: float
    # PyTorch rounds each intermediate to the arguments' type, where a kernel keeps float32.
    peer_tolerance: float
    # What may bound its speed, and how many operations or bytes of each one call takes.
    work: Mapping[Resource, float] = field(default_factory=dict)

    def check(self, who: str, result: object, *, peer: bool = False) -> float:
        """The error of `result`, which must be within tolerance."""
        error = self.error(*map(_to_numpy, result if isinstance(result, tuple) else (result,)))
        tolerance = self.peer_tolerance if peer else self.tolerance
        if not error <= tolerance:
            raise CommandError(
                f"{who} gave a wrong result: its error is {error:.1e}, and {tolerance:.1e} is allowed"
            )
        return error

    def tensors(self, torch: ModuleType) -> tuple[object, ...]:
        """The arguments as PyTorch tensors on the same memory."""
        return tuple(
            torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))
            for array in self.arguments
        )


def normal(seed: int, shape: tuple[int, ...], dtype: str, scale: float = 1.0) -> Array:
    """Seeded normal values, starting on a cache line as PyTorch's own tensors do."""
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    values *= scale
    nbytes = values.size * np.dtype(dtype).itemsize
    memory = np.empty(nbytes + 64, np.uint8)
    array = memory[-memory.ctypes.data % 64 :][:nbytes].view(dtype).reshape(shape)
    array[...] = values
    return array


def rounding(dtype: str) -> float:
    """The error to allow for rounding to `dtype` once, after sums in float32."""
    return {"bfloat16": 5e-3, "float16": 6e-4, "float32": 2e-5}[dtype]


def relative_error(result: Array, reference: Array) -> float:
    if result.shape != reference.shape:
        return np.inf
    return float(np.abs(result.astype(np.float64) - reference).max() / np.abs(reference).max())


def _to_numpy(result: Any) -> Array:
    if isinstance(result, np.ndarray):
        return result
    return np.asarray(result.float() if result.is_floating_point() else result)
