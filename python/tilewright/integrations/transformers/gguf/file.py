"""A GGUF file's metadata and tensors. The tensors are read and not mapped, so that they count only once."""

import math
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import gguf
import numpy as np
import torch
from torch import Tensor

from tilewright.formats import GGUF_TYPES
from tilewright.models.settings import interpreting

FLOATS = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}
_MOST_PARTS = 99_999  # their names have five digits
_LONG = 1024  # an array with more items is part of the vocabulary

# Matrices that recent files of Qwen3.5 hold as one, and the setting that has the second one's rows.
_FUSED = {
    "attn_qkv_gate.weight": ("attn_qkv.weight", "attn_gate.weight", "ssm.inner_size"),
    "ssm_beta_alpha.weight": ("ssm_beta.weight", "ssm_alpha.weight", "ssm.time_step_rank"),
}


class Stored(NamedTuple):
    """Where a tensor lies."""

    path: str
    offset: int
    type: str
    shape: tuple[int, ...]  # of its values, in PyTorch's order

    @property
    def row_bytes(self) -> int:
        weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[self.type]]
        return self.shape[-1] // weights * size

    def read(self, first: int, count: int) -> Tensor:
        """uint8 [count, bytes of a row]. The rows of a stack are numbered through."""
        data = np.fromfile(
            self.path, np.uint8, count * self.row_bytes, offset=self.offset + first * self.row_bytes
        )
        return torch.from_numpy(data.reshape(count, self.row_bytes))

    def decode(self, rows: Tensor) -> Tensor:
        if self.type in FLOATS:
            return rows.view(FLOATS[self.type])
        return torch.from_numpy(gguf.dequantize(rows.numpy(), gguf.GGMLQuantizationType[self.type]))

    def values(self) -> Tensor:
        """All of it, in float32."""
        return self.decode(self.read(0, math.prod(self.shape[:-1]))).float().view(self.shape)


class File:
    """A model's file, or all of its parts. `locate` gives the local path for a file's name."""

    def __init__(self, name: str, locate: Callable[[str], str] = str) -> None:
        self.name, self.path = name, locate(name)
        self.metadata, self.tensors = _read_header(self.path)
        number, count = (self.metadata.get(f"split.{key}", 0) for key in ("no", "count"))
        self.check_range("split.no", [number], _MOST_PARTS)
        self.check_range("split.count", [count], _MOST_PARTS)
        if count > 1:
            for other in _other_parts(name, number, count):
                self.tensors |= _read_header(locate(other))[1]
        if not isinstance(self.metadata.get("general.architecture"), str):
            raise ValueError(f"{name} does not say what model it holds: it has no general.architecture")
        self.architecture: str = self.metadata["general.architecture"]
        if self.architecture in ("qwen35", "qwen35moe"):
            with interpreting(f"the metadata of {name}"):
                self._split_fused()

    def check_range(self, key: str, values: list[Any], most: int) -> None:
        for value in values:
            if not (isinstance(value, int) and 0 <= value <= most):
                raise ValueError(
                    f"{self.name} has {key}={value!r:.80}, but it must be a whole number from 0 to {most:,}"
                )

    def get(self, key: str, default: Any = None) -> Any:
        """A setting of the architecture."""
        return self.metadata.get(f"{self.architecture}.{key}", default)

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None:
            raise ValueError(f"{self.name} lacks the setting {self.architecture}.{key}")
        return value

    def find(self, ending: str) -> Stored | None:
        """The first layer's tensor of that name, among the layers that have one."""
        return next((stored for name, stored in self.tensors.items() if name.endswith(f".{ending}")), None)

    def _split_fused(self) -> None:
        for fused, (first, second, key) in _FUSED.items():
            for name in [name for name in self.tensors if name.endswith(f".{fused}")]:
                whole, layer = self.tensors.pop(name), name.removesuffix(fused)
                rows, columns = whole.shape[0] - self[key], whole.shape[1]
                self.tensors[layer + first] = whole._replace(shape=(rows, columns))
                rest = whole.offset + rows * whole.row_bytes
                self.tensors[layer + second] = whole._replace(offset=rest, shape=(self[key], columns))


def _other_parts(name: str, number: int, count: int) -> list[str]:
    if number:
        raise ValueError(f"{name} is part {number + 1} of {count} of a split file: name the first part")
    if not (match := re.fullmatch(r"(.*)-00001-of-\d{5}\.gguf", name)):
        raise ValueError(
            f"{name} is the first of {count} parts, so its name must end in -00001-of-{count:05}.gguf"
        )
    return [f"{match[1]}-{part:05}-of-{count:05}.gguf" for part in range(2, count + 1)]


def _read_header(path: str) -> tuple[dict[str, Any], dict[str, Stored]]:
    with open(path, "rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError(f"{path} is not a GGUF file")
        if file.read(2) == b"\0\0":
            raise ValueError(f"{path} is a big-endian GGUF file, and only little-endian ones are implemented")
    try:
        reader = _Reader(path)
        metadata = {key: field.contents() for key, field in reader.fields.items()}
    except (ValueError, IndexError, KeyError, OverflowError, RecursionError, struct.error) as error:
        if unknown := re.search(r"(\d+)\)? is not a valid GGMLQuantizationType", str(error)):
            raise _unknown_type(f"{path} has a tensor", f"number {unknown[1]}") from error
        raise ValueError(f"{path} is truncated or damaged: {error}") from error
    tensors = {}
    for x in reader.tensors:
        if x.tensor_type.name not in FLOATS and x.tensor_type.name not in GGUF_TYPES:
            raise _unknown_type(f"{x.name} in {path} is", x.tensor_type.name)
        if not (x.shape.size and x.shape.all()):
            raise ValueError(f"{x.name} in {path} has the shape {x.shape.tolist()[::-1]}, and so no rows")
        tensors[x.name] = Stored(path, x.data_offset, x.tensor_type.name, tuple(x.shape.tolist()[::-1]))
    return metadata, tensors


def _unknown_type(subject: str, name: str) -> ValueError:
    known = ", ".join([*FLOATS, *GGUF_TYPES])
    return ValueError(f"{subject} of the type {name}, which is not implemented; those that are: {known}")


class _Reader(gguf.GGUFReader):
    """Gives only the length of a vocabulary's arrays. Its base would spend a kilobyte on each item."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        data, end = self.data.data, orig_offs + 12
        kind, count = struct.unpack_from("<IQ", data, orig_offs)
        if kind == gguf.GGUFValueType.STRING:
            for _ in range(count):
                end += 8 + struct.unpack_from("<Q", data, end)[0]
        elif count > _LONG:
            end += count * np.dtype(self.gguf_scalar_to_np[kind]).itemsize
        else:
            return super()._get_field_parts(orig_offs, raw_type)
        return end - orig_offs, [np.array([count])], [0], [gguf.GGUFValueType.UINT64]
