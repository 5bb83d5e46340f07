"""Reads a model's weights from a GGUF file, a few rows at a time, into the memory where they stay."""

import math
import re
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright import formats
from tilewright.integrations.transformers.gguf.file import FLOATS, File, Stored
from tilewright.integrations.transformers.gguf.sources import Source, Sources
from tilewright.models.arena import Arena
from tilewright.models.packed import packed
from tilewright.models.settings import interpreting
from tilewright.tools import units

_STEP = 1 << 18  # weights read at a time


def read_weights(model: Any, file: File) -> None:
    """Replaces all that is in its state_dict. Each must be in the file, and the file must have no more."""
    tied, places = model.all_tied_weights_keys, model.state_dict(keep_vars=True)
    find = Sources(file, model.config)
    with interpreting(f"the metadata of {file.name}"):
        sources = {name: find[name] for name in places if name not in tied}
    _check_all_used(file, sources, model.config.num_hidden_layers)
    arena, wide = Arena(), model._get_dtype_plan(model.config.dtype)
    for name, source in sources.items():
        place = places[name]
        dtype = next((dtype for pattern, dtype in wide.items() if re.search(pattern, name)), place.dtype)
        weight = _read(file, source, place.shape, dtype, arena)
        places[name] = (
            nn.Parameter(weight, requires_grad=False) if isinstance(place, nn.Parameter) else weight
        )
    for name in places:
        path, _, leaf = name.rpartition(".")
        setattr(model.get_submodule(path), leaf, places[tied.get(name, name)])


def _check_all_used(file: File, sources: dict[str, Source], layers: int) -> None:
    """But for those that the config took, and the layers for multi-token prediction."""
    later = tuple(f"blk.{layer}." for layer in range(layers, file["block_count"]))
    used = {name for source in sources.values() for name in source.names}
    if left := [
        name for name in file.tensors if name not in used and not name.startswith(("rope_f", *later))
    ]:
        raise ValueError(
            f"{file.name} has {units.count(len(left), 'tensor')} that transformers' model for "
            f"{file.architecture} has no place for, such as {left[0]}"
        )


def _interleaved(parts: list[Stored], source: Source, shape: Sequence[int], arena: Arena) -> formats.Weight:
    *stack, rows, columns = shape
    if parts[0].type == "MXFP4" and parts[0].row_bytes % 4:
        return _with_scales_apart(parts, source, shape, arena)
    spare = formats.spare_rows(shape)
    data = arena.empty((*stack, rows + spare, parts[0].row_bytes), torch.uint8)
    data[..., rows:, :] = 0
    _copy_rows(parts, source.order, data[..., :rows, :])
    weight = formats.interleave(
        formats.gguf(data, parts[0].type), (*stack, rows + spare, columns), in_place=True
    )
    stored, *options = weight.parts
    stored = stored._replace(spare=spare) if isinstance(stored, formats.Interleaved) else data[..., :rows, :]
    return formats.Weight(weight.decode, stored, *options)


def _with_scales_apart(
    parts: list[Stored], source: Source, shape: Sequence[int], arena: Arena
) -> formats.Weight:
    """MXFP4 whose rows are not whole words, as gpt-oss's are. Without the scales they can be interleaved."""
    *stack, rows, columns = shape
    codes, scales = (arena.empty((*stack, rows, columns // each), torch.uint8) for each in (2, 32))
    blocks, count = torch.empty(rows, parts[0].row_bytes, dtype=torch.uint8), math.prod(stack)
    for number, matrix in enumerate(zip(codes.view(count, -1, 16), scales.view(count, -1), strict=True)):
        _copy_rows(parts, source.order, blocks, skipped=number)
        _split_blocks(blocks.view(-1, 17), *matrix)
    return formats.interleave(formats.mxfp4(codes, scales), shape, in_place=True)


@tw.jit(dynamic="n")
def _split_blocks(
    blocks: Annotated[tw.Tensor, "n 17"],
    codes: Annotated[tw.Tensor, "n 16"],
    scales: Annotated[tw.Tensor, "n"],
) -> None:
    """A block has its first 16 codes in the low nibbles. `formats.mxfp4` has neighbours in one byte."""
    even, odd = blocks[:, 1::2], blocks[:, 2::2]
    codes[:, :8], codes[:, 8:] = even & 15 | odd << 4, even >> 4 | odd & 240
    scales[...] = blocks[:, 0]


def _read(file: File, source: Source, shape: Sequence[int], dtype: torch.dtype, arena: Arena) -> Tensor:
    parts = [file.tensors[name] for name in source.names]
    wanted = (*shape[:-2], shape[-1], shape[-2]) if source.is_transposed else tuple(shape)
    has_rows = all(part.shape[:-2] + part.shape[-1:] == wanted[:-2] + wanted[-1:] for part in parts)
    is_matrix = len(wanted) > 1 and has_rows and all(len(part.shape) == len(wanted) for part in parts)
    if source.convert or source.join or not is_matrix or sum(part.shape[-2] for part in parts) != wanted[-2]:
        values = _computed(source, parts)
        if values is None or values.squeeze().shape != tuple(size for size in wanted if size != 1):
            found = " and ".join(f"{name} is {list(file.tensors[name].shape)}" for name in source.names)
            raise ValueError(f"{found} in {file.name}, but its settings need a weight of {list(wanted)}")
        return arena.empty(shape, dtype).copy_(values.reshape(shape))
    first, *others = types = [part.type for part in parts]
    if first not in FLOATS and all(other == first for other in others):
        matrix = packed(_interleaved(parts, source, wanted, arena), wanted, dtype)
        return matrix.mT if source.is_transposed else matrix
    if not set(types) <= set(FLOATS):
        warnings.warn(
            f"{file.name} has experts whose gate and up differ in type ({' and '.join(types)}). They make up "
            f"one weight, so they are decoded to {dtype}, which takes more memory and time",
            stacklevel=1,
        )
    weight = arena.empty(shape, dtype)
    _copy_rows(parts, source.order, weight.mT if source.is_transposed else weight)
    return weight


def _copy_rows(parts: list[Stored], order: Tensor | None, out: Tensor, skipped: int = 0) -> None:
    """As they are stored if `out` is bytes, and else decoded. The first `skipped` matrices are left out."""
    places, start = None if order is None else order.argsort(), 0
    matrices = out if out.ndim > 2 else out[None]
    for part in parts:
        step, end = math.ceil(_STEP / part.shape[-1]), start + part.shape[-2]
        first = skipped * part.shape[-2]
        is_as_stored = out.is_contiguous() and out.dtype in (torch.uint8, FLOATS.get(part.type))
        for matrix in matrices:
            for row in range(start, end, step):
                rows = torch.arange(row, min(row + step, end))
                rows = rows if places is None else places[rows]
                data = part.read(first, len(rows))
                if is_as_stored:  # NumPy, since PyTorch would wake its threads for each small copy
                    matrix.view(torch.uint8).numpy()[rows.numpy()] = data.numpy()
                else:
                    matrix.index_copy_(0, rows, part.decode(data).to(out.dtype))
                first += len(rows)
        start = end


def _computed(source: Source, parts: list[Stored]) -> Tensor | None:
    """A small weight, in float32 and without axes of size 1. None if the tensors' shapes do not fit."""
    axis = -1 if source.names[0].endswith(".bias") else 0
    tensors = [part.values() for part in parts]
    try:
        values = source.join(*tensors) if source.join else torch.cat([_squeezed(x) for x in tensors], axis)
        if source.order is not None:
            if values.shape[axis] != len(source.order):
                return None
            values = values.index_select(axis, source.order)
        return source.convert(values) if source.convert else values
    except (RuntimeError, IndexError):
        return None


def _squeezed(x: Tensor) -> Tensor:
    return x.squeeze() if x.numel() > 1 else x.flatten()
