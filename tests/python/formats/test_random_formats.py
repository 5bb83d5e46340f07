"""Formats that nobody has, against NumPy."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from formats.samples import random_bytes
from support import assert_close, bfloat16, e8m0, fenced, float8, wide

TARGETS = [*tw._core.usable_targets(), "_emulated"]


@dataclass(frozen=True)
class Format:
    planes: tuple  # of the code, the lowest first: the bits of each, and its run of bytes
    block: int
    values: str
    table: tuple
    has_offsets: bool

    def decode(self, xp, planes, scales, offsets, table):
        """With `xp` as NumPy or as Tilewright."""
        code, low = 0, 0
        for plane, (bits, run) in zip(planes, self.planes, strict=True):
            shifts = xp.arange(0, 8, bits)[:, None]
            fields = plane.reshape(len(plane), -1, 1, run) >> shifts & (1 << bits) - 1
            code, low = code | fields.reshape(len(plane), -1) << low, low + bits
        if self.values == "counting":
            values = code - self.table[0]
        else:
            values = (xp.array(self.table) if self.values == "constant" else table)[code]
        widen = wide if xp is np else lambda x: x.astype(tw.float32)
        weights = widen(values) * widen(scales).repeat(self.block, axis=1)
        return weights + widen(offsets).repeat(self.block, axis=1) if self.has_offsets else weights


def lay_out(x, rng):
    way = rng.choice(["dense", "dense", "padded", "columns"])
    if way == "padded":
        return fenced(np.pad(x, [(0, 0), (3, 0)]), "end")[:, 3:]
    return fenced(x.T.copy(), "end").T if way == "columns" and x.itemsize > 1 else fenced(x, "end")


def check_a_random_format(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    pick = lambda *options: options[rng.integers(len(options))]  # noqa: E731
    monkeypatch.setenv("TILEWRIGHT_TARGET", TARGETS[seed % len(TARGETS)])
    widths = pick([1], [2], [4], [4], [8], [2, 1], [4, 1], [4, 2], [4, 2, 1], [4, 4])
    planes, count = tuple((bits, pick(1, 2, 4)) for bits in widths), 1 << sum(widths)
    values = pick("counting", "constant", "given")
    table = pick(rng.integers(-128, 128, count), rng.integers(-9, 9, count) / 4, rng.standard_normal(count))
    table[:2] = -1, 2
    table = table.astype(np.int8 if table.dtype == np.int64 else np.float32)
    constants = (int(rng.integers(count)),) if values == "counting" else tuple(table.tolist())
    form = Format(planes, pick(8, 16, 32, 32, 64, 96, 256), values, constants, pick(False, True))
    rows, depth = pick(8, 21, 32, 70), int(np.lcm(form.block, 32) * pick(1, 3, 7))
    blocks, scale_type = (rows, depth // form.block), pick(np.float32, np.float16, bfloat16, float8, e8m0)
    storage = (
        [lay_out(random_bytes(rows, depth * bits // 8, seed=seed + i), rng) for i, bits in enumerate(widths)],
        lay_out(rng.uniform(0.5, 4, blocks).astype(scale_type), rng),
        lay_out(rng.standard_normal(blocks).astype(np.float32), rng),
        fenced(table, "end"),
    )
    x_block, x_type = pick(16, 32, 32), pick(np.int8, np.int8, np.float32, bfloat16)

    @tw.jit(dynamic="t")
    def product(x: Annotated[tw.Tensor, "t k"], x_scales: Annotated[tw.Tensor, "t blocks"], storage):
        x = x * x_scales.repeat(x_block, axis=1) if x_type == np.int8 else x
        weights = form.decode(tw, *storage)
        return x @ (weights.astype(x_type) if x_type == bfloat16 else weights).T

    meant = form.decode(np, *storage)
    for tokens in (0, 1, 2, 7, 8, 23):
        x = random_bytes(tokens + 1, depth, seed=seed).view(np.int8)[1:].astype(x_type)
        x_scales = rng.uniform(0.5, 2, (tokens, depth // x_block)).astype(np.float32)
        rows_meant = wide(x) * x_scales.repeat(x_block, axis=1) if x_type == np.int8 else wide(x)
        tolerance = 2**-7 if x_type == bfloat16 else 1e-5
        assert_close(product(x, x_scales, storage), rows_meant @ meant.T, tolerance=tolerance)
    assert "tl::decoded_" in product.source(x, x_scales, storage) or (widths == [8] and values == "counting")


# With 24, a table of bytes has a scale for each row. With 27, a row is one turn of its pattern.
@pytest.mark.parametrize("seed", [*range(3), 24, 27])
def test_a_few(seed, monkeypatch):
    check_a_random_format(seed, monkeypatch)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(6, 200))
def test_many(seed, monkeypatch):
    check_a_random_format(seed, monkeypatch)
