"""The formats of safetensors checkpoints. Each takes a matrix [N, K], or a stack of them."""

from typing import Any

import numpy as np

import tilewright as tw
from tilewright import Tensor
from tilewright.formats._checks import (
    FLOATS,
    check_blocks,
    check_groups,
    check_matrix,
    check_shape,
    check_type,
    type_of,
)
from tilewright.formats._fields import E2M1, spread, unpack
from tilewright.formats._weight import Weight, by_rows


@by_rows
def _mxfp4(codes: Tensor, scales: Tensor) -> Tensor:
    values = tw.array(E2M1)[unpack(codes, 4)]
    return values * scales.view(tw.float8_e8m0fnu).repeat(32, axis=-1)


def mxfp4(codes: Any, scales: Any) -> Weight:
    """E2M1 floats, with a power of two for each 32.

    Args:
        codes: uint8 [N, K / 2], with even k in the low nibble; or [N, K / 32, 16], as gpt-oss has them.
        scales: E8M0 [N, K / 32], as bytes or as float8_e8m0fnu.
    """
    check_matrix("scales", scales, "uint8", "float8_e8m0fnu")
    *rows, pairs = check_matrix("codes", codes, "uint8", "int8")
    if codes.ndim == scales.ndim + 1 and pairs == 16:
        pairs *= rows.pop()
        codes = codes.reshape(*rows, pairs)
    check_blocks("scales", scales, rows, 2 * pairs, 32)
    return Weight(_mxfp4, codes, scales)


@by_rows
def _nvfp4(codes: Tensor, scales: Tensor, global_scale: Tensor, multiplies: bool) -> Tensor:
    scales = scales.view(tw.float8_e4m3fn)
    scales = scales * global_scale if multiplies else scales / global_scale
    return tw.array(E2M1)[unpack(codes, 4)] * scales.repeat(16, axis=-1)


def nvfp4(codes: Any, scales: Any, global_scale: Any, *, multiplies: bool = False) -> Weight:
    """E2M1 floats, with an E4M3 scale for each 16, and one more for the matrix.

    Args:
        codes: uint8 [N, K / 2], with even k in the low nibble.
        scales: E4M3 [N, K / 16], as float8_e4m3fn or as bytes.
        global_scale: a number or one item; one for each matrix of a stack; or [..., N, 1], one for each row.
        multiplies: whether the global scale multiplies, as ModelOpt's `weight_scale_2` does.
            compressed-tensors' `weight_global_scale` divides.
    """
    *rows, pairs = check_matrix("codes", codes, "uint8", "int8")
    check_type("scales", scales, "float8_e4m3fn", "uint8")
    check_blocks("scales", scales, rows, 2 * pairs, 16)
    if not hasattr(global_scale, "ndim") or isinstance(global_scale, np.generic):
        # A tensor, so that all matrices share one kernel.
        global_scale = (tw if isinstance(codes, Tensor) else np).full((), float(global_scale), np.float32)
    check_type("global_scale", global_scale, *FLOATS)
    shape, stack = tuple(global_scale.shape), tuple(rows[:-1])
    if all(size == 1 for size in shape):
        global_scale = global_scale.reshape(())
    elif shape in (stack, (*stack, 1), (*stack, 1, 1)):
        global_scale = global_scale.reshape(*stack, 1, 1)
    else:
        check_shape("global_scale", global_scale, (*rows, 1), "if it is not one for each matrix")
    return Weight(_nvfp4, codes, scales, global_scale, multiplies)


@by_rows
def _int4(words: Tensor, scales: Tensor, zero_points: Tensor | None, columns: int) -> Tensor:
    codes = (unpack(words, 4)[..., :columns] - 8).astype(tw.float32)
    if zero_points is not None:
        codes = codes - spread(zero_points, columns)
    return codes * spread(scales, columns)


@tw.jit
def _unpack_zero_points(words: Tensor, rows: int) -> Tensor:
    return (unpack(words.mT, 4).mT[..., :rows, :] - 8).astype(tw.int8)


def int4(words: Any, scales: Any, zero_points: Any = None, *, columns: int | None = None) -> Weight:
    """(nibble - 8 - zero point) * scale, as compressed-tensors packs it.

    Args:
        words: int32 [N, K / 8], the lowest nibble first.
        scales: [N, groups].
        zero_points: signed integers [N, groups], from -8 to 7; or int32 [⌈N / 8⌉, groups], packed down the
            columns as `words` are along the rows. Those are unpacked into a copy.
        columns: K, if the last word of a row is padded.
    """
    *rows, count = check_matrix("words", words, "int32")
    columns = 8 * count if columns is None else columns
    if -(-columns // 8) != count:
        raise ValueError(f"{columns} columns need {-(-columns // 8)} words in a row, but there are {count}")
    check_groups("scales", scales, rows, columns)
    if zero_points is not None:
        check_matrix("zero_points", zero_points, "int8", "int16", "int32")
        packed = (*rows[:-1], -(-rows[-1] // 8), scales.shape[-1])
        if type_of(zero_points) == "int32" and tuple(zero_points.shape) == packed:
            zero_points = _unpack_zero_points(zero_points, rows[-1])
        check_shape("zero_points", zero_points, scales.shape, "as the scales are")
    return Weight(_int4, words, scales, zero_points, columns)


@by_rows
def _int8(values: Tensor, scales: Tensor) -> Tensor:
    return values * spread(scales, values.shape[-1]).astype(tw.float32)


def int8(values: Any, scales: Any) -> Weight:
    """int8 [N, K], times scales [N, groups], or [N] as `ops.quantize` gives them."""
    if type_of(values) in FLOATS:
        raise TypeError(
            f"values must be int8, not {type_of(values)}: to quantise them, call "
            "tw.formats.int8(*tw.ops.quantize(values, tw.int8))"
        )
    *rows, columns = check_matrix("values", values, "int8")
    check_type("scales", scales, *FLOATS)
    if list(scales.shape) == rows:
        scales = scales[..., None]
    check_groups("scales", scales, rows, columns)
    return Weight(_int8, values, scales)


@by_rows
def _fp8(values: Tensor, scales: Tensor, block: tuple[int, int]) -> Tensor:
    *_, rows, columns = values.shape
    return values * scales.repeat(block[0], axis=-2).repeat(block[1], axis=-1)[..., :rows, :columns]


def _side_of_block(size: int, count: int) -> int:
    power = 1 << (-(-size // count) - 1).bit_length()
    return power if count > 1 and -(-size // power) == count else max(size // count, 1)


def fp8(values: Any, scales: Any, *, block: tuple[int, int] | None = None) -> Weight:
    """8-bit floats, times a scale for each block. The activations stay as they are.

    Args:
        values: float8_e4m3fn or float8_e5m2 [N, K].
        scales: floats, or E8M0 as float8_e8m0fnu or bytes. [⌈N / rows⌉, ⌈K / columns⌉] for blocks, [N] for
            rows, or one item.
        block: the rows and columns that share a scale. By default each is the power of two that gives so many
            scales, or else an equal share.
    """
    *stack, rows, columns = check_matrix("values", values, "float8_e4m3fn", "float8_e5m2")
    check_type("scales", scales, *FLOATS, "float8_e8m0fnu", "uint8")
    if tuple(scales.shape) in (tuple(stack), (*stack, 1), (*stack, rows)):
        scales = scales.reshape(*stack, -1, 1)
    *_, down, across = check_matrix("scales", scales, type_of(scales))
    block = block or (_side_of_block(rows, max(down, 1)), _side_of_block(columns, across))
    if len(block) != 2 or min(block) < 1:
        raise ValueError(f"block must be two positive sizes, not {block}")
    shape = (*stack, -(-rows // block[0]), -(-columns // block[1]))
    check_shape("scales", scales, shape, f"one for each {block[0]} x {block[1]} block")
    decode = _fp8_by_exponents if type_of(scales) == "uint8" else _fp8
    return Weight(decode, values, scales, tuple(block), int8_activations=False)


@by_rows
def _fp8_by_exponents(values: Tensor, scales: Tensor, block: tuple[int, int]) -> Tensor:
    return _fp8(values, scales.view(tw.float8_e8m0fnu), block)
