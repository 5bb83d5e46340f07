"""The workloads at small sizes: every contender must be right, call after call."""

from functools import partial

import numpy as np
import pytest

from tilewright.bench import products
from tilewright.bench.errors import BenchError
from tilewright.bench.workloads import attention, dense, indexer, kda, layer, linear, moe, paged
from tilewright.bench.workloads.workload import COMPILED, relative_error, repeating

small_indexer = partial(indexer.workload, 2, 3000, heads=16, size=32)
small_moe = partial(moe.workload, experts=8, top=2, hidden=96, inner=40)

ROTATING = {
    "kda-decode": partial(kda.decode, 3, 5, 32, check_every=2),
    "moe-1": partial(small_moe, 1),
    "attention-decode": partial(attention.decode, 300, 6, 2, 32),
    **{
        f"linear-{dtype}": partial(linear.workload, 1, 256, 256, dtype=dtype, check_every=3)
        for dtype in ("bfloat16", "int8", "float8_e4m3fn")
    },
}
WORKLOADS = {
    **ROTATING,
    "matmul-float32": partial(dense.matmul, 96, "float32"),
    "matmul-bfloat16": partial(dense.matmul, 96, "bfloat16"),
    "softmax": partial(dense.softmax, 5, 300),
    "add-rmsnorm": partial(dense.add_rmsnorm, 5, 300),
    **{name: partial(small_indexer, activation=name) for name in ("relu", "gelu", "silu", "square")},
    **{name: partial(small_indexer, reduction=name) for name in ("max", "logsumexp")},
    **{name: partial(small_indexer, dtype=name) for name in ("float32", "float16", "int8")},
    "paged-indexer": partial(paged.indexer, 2, 4096),
    "paged-indexer-int8": partial(paged.indexer, 2, 4096, "int8"),
    "sparse-attention": partial(paged.attention, 2, 4096),
    "user-attention": partial(paged.attention, 2, 4096, by_user=True),
    "dsa-decode": partial(layer.workload, 1, 4096, hidden=64),
    "kda-prefill": partial(kda.prefill, 37, 3, 32, check_every=2),
    "kda-chunked": partial(kda.prefill, 37, 3, 32, in_chunks=True),
    "moe-many": partial(small_moe, 21, check_every=2),
    "attention-causal": partial(attention.causal, 70, 2, 32, check_every=3),
    "linear-many": partial(linear.workload, 5, 200, 96),
}
# Each differs by one option from a workload that is checked by default.
VARIANTS = {"gelu", "silu", "logsumexp", "float32", "float16", "paged-indexer-int8"}
ROTATION_BYTES = 150_000


@pytest.fixture(autouse=True)
def small_rotations(monkeypatch):
    monkeypatch.setattr("tilewright.bench.workloads.workload.ROTATION_BYTES", ROTATION_BYTES)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (name in VARIANTS)) for name in WORKLOADS]
)
def test_kernel_and_every_form_agree_with_the_reference(name):
    torch = pytest.importorskip("torch")
    workload = WORKLOADS[name]()
    ours = workload.bind(workload.kernel)
    for _ in range(len(workload.rotation) + 1):
        assert workload.check("ours", ours()) <= workload.tolerance
    for form in workload.forms:
        pytest.importorskip(form.needs)
        found = set()
        workload.bind(products.survey(form.make(torch), found, torch), torch, form.weights)()
        for route in (products.Route(), *products.routes(found, torch)):
            run = products.routed(form.make(torch), route, torch)
            if COMPILED in form.peers and route.library != products.PACKED:
                torch.compiler.reset()  # traced as for the benchmark, without the seconds of C++
                run = torch.compile(run, backend="eager", fullgraph=True)
            result = workload.bind(run, torch, form.weights)()
            assert workload.check(f"{form.name} {route.name}", result, peer=True) <= workload.peer_tolerance
    assert workload.check("ours", ours()) <= workload.tolerance


@pytest.mark.parametrize("name", ROTATING)
def test_a_contender_that_stays_on_the_first_data_is_refused(name):
    workload = ROTATING[name]()
    stuck = workload.bind(lambda *_: workload.kernel(*workload.arguments))
    workload.check("it", stuck())
    with pytest.raises(BenchError, match="it gave a wrong result"):
        workload.check("it", stuck())


def test_contenders_share_one_rotation_that_outlasts_the_cache():
    workload, seen = linear.workload(1, 100, 200), []
    contenders = [workload.bind(lambda x, w: seen.append(w.ctypes.data)) for _ in range(2)]
    for _ in range(4):
        for run in contenders:
            run()
    assert seen[:4] == seen[4:]
    assert np.diff(seen[:4]).min() * 4 >= ROTATION_BYTES


def test_one_token_meets_every_expert_before_it_meets_one_again():
    workload = small_moe(1)
    assert sorted(e for *_, ids, _ in workload.rotation for e in ids[0]) == list(range(8))
    assert workload.work == {"bfloat16": 2 * 2 * 3 * 96 * 40, "memory": 2 * 3 * 96 * 40 * 2}


def test_a_decode_step_that_does_not_keep_its_state_is_refused():
    workload = ROTATING["kda-decode"]()
    forgetful = workload.bind(lambda *arguments: workload.kernel(*(x.copy() for x in arguments)))
    for _ in workload.rotation:
        workload.check("it", forgetful())
    with pytest.raises(BenchError, match="it gave a wrong result"):
        workload.check("it", forgetful())


def test_causal_attention_counts_only_the_visible_keys():
    assert attention.causal(5, 2, 8).work == {"bfloat16": np.tri(5).sum() * 2 * (2 * 8 + 2 * 8)}


def test_a_wrong_last_token_shows_beside_the_larger_first_ones():
    workload = WORKLOADS["attention-causal"]()
    out = workload.kernel(*workload.arguments)
    out[-1] *= 1.03
    with pytest.raises(BenchError, match="it gave a wrong result"):
        workload.check("it", out)


@pytest.mark.parametrize("decays", [[0], [-5], [-0.01, -0.01, -0.01, -30, -1e30, -np.inf]], ids=str)
def test_the_chunked_form_is_right_for_any_decay(decays):
    rng = np.random.default_rng(0)
    q, k, v = rng.standard_normal((3, 41, 2, 24), np.float32)
    inputs = q, k, v, rng.choice(np.float32(decays), q.shape), rng.random((41, 2), np.float32)
    state = np.zeros((2, 24, 24))
    expected = np.stack([kda.recurrence(state, *token) for token in zip(*inputs, strict=True)])
    o, final = kda.chunked(*inputs)
    # Sums of g reach 1,664 in a chunk, where float32 has steps of 1.2e-4.
    assert relative_error(o, expected) < 2e-4
    assert relative_error(final[0], state) < 2e-4


def test_cheap_weights_have_no_two_rows_alike():
    rows = repeating(0, (5000, 512), "float32")
    assert len(np.unique(rows[:, :4], axis=0)) == 5000
    assert rows.std() == pytest.approx(1, abs=0.01)
