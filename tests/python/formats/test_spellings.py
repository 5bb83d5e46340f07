"""However a format is written, its product decodes in registers; and what cannot do so is still right."""

import re

import numpy as np
import pytest

import tilewright as tw
from formats.samples import E2M1, nibbles, random_bytes
from support import assert_close, assert_equal, random, wide

N, K = 24, 128
CODES, SCALES = random_bytes(N, K // 2), random(N, K // 32)
X, X_SCALES = random_bytes(3, K).view(np.int8), random(3, K // 32)
ROWS = wide(X) * X_SCALES.repeat(32, axis=1)
OFFSET = (wide(nibbles(CODES)) - 8) * SCALES.repeat(32, axis=1)
FLOATS = np.float64(E2M1)[nibbles(CODES)] * SCALES.repeat(32, axis=1)


def by_stack(codes):
    return tw.stack([codes & 15, codes >> 4], axis=-1).reshape(N, K).astype(tw.int8) - 8


def by_division(codes):
    return (codes[..., None] // 16 ** tw.arange(2) % 16 - 8).reshape(N, K)


def by_words(codes):
    return (codes.view(tw.int32)[..., None] >> tw.arange(0, 32, 4) & 15).reshape(N, K) - 8


def by_parity(codes):
    twice = codes.repeat(2, axis=1)
    return tw.where(tw.arange(K) % 2 == 0, twice & 15, twice >> 4).astype(tw.float32) - 8


def by_gather(codes):
    k = tw.arange(K)
    return (codes[:, k // 2] >> k % 2 * 4 & 15) - 8


def by_sign_extension(codes):
    signed = (codes ^ 0x88).view(tw.int8)
    return tw.stack([signed << 4 >> 4, signed >> 4], axis=-1).reshape(N, K)


def by_table(codes):
    return tw.array(E2M1)[tw.formats.unpack(codes, 4)]


def by_arithmetic(codes):
    code = tw.formats.unpack(codes, 4)
    exponent, mantissa = code >> 1 & 3, code & 1
    size = tw.where(exponent == 0, mantissa / 2, (1 + mantissa / 2) * (1 << exponent) / 2)
    return tw.where(code >= 8, -size, size)


def by_bits_of_a_half(codes):
    code = tw.formats.unpack(codes, 4)
    return ((code & 8) << 12 | (code & 7) << 9).astype(tw.int16).view(tw.float16) * 2.0**14


def product_with(decode):
    def product(x, x_scales, codes, scales):
        return (x * x_scales.repeat(32, axis=1)) @ (decode(codes) * scales.repeat(32, axis=1)).T

    return tw.jit(product)


def routine(kernel, *arguments):
    """How it finds the codes, and what they stand for."""
    lines = re.findall(
        r"out\.codes.*|kValues.*|kLow.*", re.sub(r"words\d", "words", kernel.source(*arguments))
    )
    assert lines
    return tuple(lines)


@pytest.mark.parametrize(
    ("spellings", "meant"),
    [
        ([by_stack, by_division, by_words, by_parity, by_gather, by_sign_extension], OFFSET),
        ([by_table, by_arithmetic, by_bits_of_a_half], FLOATS),
    ],
)
def test_equal_formats_get_one_routine(spellings, meant):
    arguments = X, X_SCALES, CODES, SCALES
    assert len({routine(product_with(decode), *arguments) for decode in spellings}) == 1
    assert_close(product_with(spellings[0])(*arguments), ROWS @ meant.T)


def transposed(x, x_scales, codes, scales):
    return ((by_stack(codes) * scales.repeat(32, axis=1)) @ (x * x_scales.repeat(32, axis=1)).T).T


def over_two_axes(x, x_scales, codes, scales):
    weights = by_stack(codes).reshape(N, -1, 32) * scales[..., None]
    return tw.einsum("tbj,nbj->tn", x.reshape(3, -1, 32) * x_scales[..., None], weights)


def block_by_block(x, x_scales, codes, scales):
    sums = tw.einsum("tbj,nbj->tnb", x.reshape(3, -1, 32), by_stack(codes).reshape(N, -1, 32))
    return (sums * x_scales[:, None] * scales).sum(axis=-1)


@pytest.mark.parametrize("product", [transposed, over_two_axes, block_by_block])
def test_other_ways_to_write_the_product(product):
    kernel, arguments = tw.jit(product), (X, X_SCALES, CODES, SCALES)
    assert routine(kernel, *arguments) == routine(product_with(by_stack), *arguments)
    assert_close(kernel(*arguments), ROWS @ OFFSET.T)


def test_an_integer_product_stays_exact():
    kernel = tw.jit(lambda x, codes: x @ by_stack(codes).T)
    assert "decoded_integers" in kernel.source(X, CODES)
    assert_equal(kernel(X, CODES), wide(X) @ (wide(nibbles(CODES)) - 8).T, np.int32)


def test_a_zero_point_that_may_wrap_still_does():
    kernel = tw.jit(lambda x, codes, zero: x @ (by_stack(codes).view(tw.uint8) - zero).astype(tw.float32).T)
    x, zero = random(2, K), random_bytes(N, 1)
    assert_close(kernel(x, CODES, zero), wide(x) @ wide(nibbles(CODES) - np.uint8(8) - zero).T)


def test_storage_that_the_kernel_writes_is_read_when_it_was():
    @tw.jit
    def kernel(x, codes):
        weights = by_stack(codes).astype(tw.float32)
        codes[...] = 0
        return x @ weights.T

    x = random(2, K)
    assert_close(kernel(x, CODES.copy()), wide(x) @ (wide(nibbles(CODES)) - 8).T)


def test_a_code_past_its_table_is_still_an_error():
    kernel = tw.jit(lambda x, codes, table: x @ table[tw.formats.unpack(codes, 4)].T)
    with pytest.raises(IndexError, match="index 15"):
        kernel(random(2, K), CODES, random(15))


def test_explain_names_the_codes():
    assert "4-bit codes in blocks of 32" in str(product_with(by_stack).explain(X, X_SCALES, CODES, SCALES))
