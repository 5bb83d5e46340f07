"""Ragged batches over shuffled pages, in which everything that is not in use is poisoned."""

import numpy as np

from support import fenced, float8, is_float, random, wide

PAGE = 8


def i32(*values):
    return np.array(values, np.int32)


class Requests:
    def __init__(self, queries, lengths, page=PAGE):
        self.lengths, self.page, self.tokens = i32(*lengths), page, sum(queries)
        self.starts = np.cumsum([0, *queries], dtype=np.int32)
        needed = -(-self.lengths // page)
        self.pages = needed.sum() + 2
        self.table = np.resize(i32(-1, 2**31 - 1, -(2**31)), (len(lengths), needed.max(initial=0) + 1))
        in_use = np.arange(self.table.shape[1]) < needed[:, None]
        self.table[in_use] = np.random.default_rng(0).permutation(self.pages)[: needed.sum()]

    def __iter__(self):
        """Each request's number, the slice of its tokens, and their positions."""
        for b, length in enumerate(self.lengths):
            start, stop = self.starts[b : b + 2]
            yield b, slice(start, stop), np.arange(length - (stop - start), length)

    @property
    def arguments(self):
        return {"cu_seqlens_q": self.starts, "seqlens_k": self.lengths, "block_table": self.table}

    def slots(self, b):
        positions = np.arange(self.lengths[b])
        return self.table[b, positions // self.page], positions % self.page

    def poisoned(self, *row, dtype):
        cache = np.full((self.pages, self.page, *row), np.nan if is_float(dtype) else -128, dtype)
        return fenced(cache, "end")

    def cache(self, size, dtype):
        """Random rows, and their scales or None."""
        rows = self.poisoned(size, dtype=dtype)
        scales = self.poisoned(dtype=np.float32) if is_quantized(dtype) else None
        for b, length in enumerate(self.lengths):
            rows[self.slots(b)] = random(length, size, dtype=dtype, seed=b + 10)
            if scales is not None:
                scales[self.slots(b)] = random_scales(length, dtype=dtype)
        return rows, scales

    def sequence(self, b, rows, scales=None):
        """A request's rows in float64."""
        return dequantized(rows[self.slots(b)], None if scales is None else scales[self.slots(b)])


def is_quantized(dtype):
    return dtype in (np.int8, float8)


def random_scales(*shape, dtype):
    return np.exp(random(*shape, seed=5) / 2) / (30 if dtype == np.int8 else 1)


def dequantized(values, scales):
    return wide(values) if scales is None else wide(values) * wide(scales)[..., None]


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array
