import numpy as np
import pytest

from ops.batches import Requests
from ops.test_attention import check, expected_attention
from support import bfloat16, float8, random, wide
from tilewright.ops import latent_attention

HEADS, RANK, PLAIN, ROTATED, VALUE = 3, 20, 10, 4, 6  # so that requests of 13 queries or more expand
UP = random(HEADS * (PLAIN + VALUE), RANK, seed=5) / 4


def expected(q, rows, up):
    both = (wide(rows[:, :RANK]) @ wide(up).T).reshape(len(rows), HEADS, -1)
    k = np.concatenate([both[..., :PLAIN], wide(rows)[:, None, RANK:].repeat(HEADS, axis=1)], axis=2)
    return expected_attention(q, k, both[..., PLAIN:])


@pytest.mark.parametrize("batch", [([1, 0, 40, 12, 13], [90, 11, 40, 34, 60]), ([1], [3]), ([30], [31])])
def test_requests_with_few_and_with_many_queries_in_one_batch(run, batch):
    requests = Requests(*batch)
    q, (kv, _) = random(requests.tokens, HEADS, PLAIN + ROTATED), requests.cache(RANK + ROTATED, np.float32)
    out = run(latent_attention, q, kv, UP, **requests.arguments)
    for b, mine, _ in requests:
        check(out[mine], expected(q[mine], requests.sequence(b, kv), UP), np.float32)


@pytest.mark.parametrize("queries", [0, 2, 25])
def test_one_sequence_with_fp8_weights(queries):
    q, kv = (
        random(queries, HEADS, PLAIN + ROTATED, dtype=bfloat16),
        random(33, RANK + ROTATED, dtype=bfloat16),
    )
    up, scale = (8 * UP).astype(float8), np.full((1, 1), 1 / 8, np.float32)
    out = latent_attention.interpret(q, kv, up, kv_b_proj_scale=scale)
    check(out, expected(q, kv, wide(up) / 8), bfloat16)


@pytest.mark.parametrize(
    ("row", "up", "message"),
    [
        (RANK - 1, UP, "a row of kv must have from 20 to 34"),
        (RANK + ROTATED, UP[:30], "more than 10 rows for"),
    ],
)
def test_sizes_that_do_not_fit_are_named(row, up, message):
    with pytest.raises(ValueError, match=message):
        latent_attention.interpret(random(1, HEADS, PLAIN + ROTATED), random(5, row), up)
