"""A route must change how products are done, and not what they give."""

import pytest

from tilewright import _core
from tilewright.bench import products
from tilewright.bench.products import ONEDNN, PACKED, Route

torch = pytest.importorskip("torch")
F = torch.nn.functional

MATMULS = {
    "@": lambda x, w: x @ w.T,
    "mm": lambda x, w: torch.mm(x, w.T),
    "linear": lambda x, w: F.linear(x[None], w, w[:, 0].contiguous()),
    "named bias": lambda x, w: F.linear(x, w, bias=w[:, 0].contiguous()),
    "halves": lambda x, w: F.linear(x, w[:4]) - F.linear(x, w[4:]),
}


def operands(dtype, rows=5):
    return torch.randn(rows, 8, dtype=dtype), torch.nn.Parameter(torch.randn(8, 8, dtype=dtype), False)


def operations(run, *arguments):
    with torch.profiler.profile() as profile:
        run(*arguments)
    return {event.name for event in profile.events()}


@pytest.mark.parametrize(
    "product",
    [*MATMULS.values(), lambda x, w: F.scaled_dot_product_attention(x, x, x, is_causal=True)],
    ids=[*MATMULS, "attention"],
)
def test_widening_reaches_products_whether_eager_or_compiled(product):
    (x, w), run = operands(torch.bfloat16), products.routed(product, Route(widens=True), torch)
    torch.testing.assert_close(run(x, w), product(x.float(), w.float()).bfloat16(), atol=0.1, rtol=0)
    assert "aten::_to_copy" in operations(run, x, w)

    graphs = []
    torch.compiler.reset()
    torch.compile(run, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True)(x, w)
    assert ".float()" in graphs[0]


@pytest.mark.parametrize("library", [ONEDNN, PACKED])
@pytest.mark.parametrize("name", MATMULS)
def test_onednn_takes_the_products_and_weights_are_packed_only_once(name, library):
    arguments, run = operands(torch.float32), products.routed(MATMULS[name], Route(library=library), torch)
    assert ("mkldnn::_reorder_linear_weight" in operations(run, *arguments)) == (library == PACKED)
    later = operations(run, *arguments)
    assert "mkldnn::_linear_pointwise" in later
    assert not later & {"mkldnn::_reorder_linear_weight", "aten::mm", "aten::addmm"}
    torch.testing.assert_close(run(*arguments), MATMULS[name](*arguments))


def test_an_operand_that_is_no_weight_may_change_between_calls():
    (x, w), run = torch.randn(2, 8, 8), products.packed(torch.mm, torch)
    run(x, w)
    torch.testing.assert_close(run(x, w.neg_()), x @ w)


def test_a_product_with_one_row_is_widened_only_ahead_of_the_call(monkeypatch):
    monkeypatch.setattr(_core, "target_name", lambda: "avx2")
    found = set()
    products.survey(F.linear, found, torch)(*operands(torch.bfloat16, rows=1))
    assert [route for route in products.routes(found, torch) if route.widens] == [Route(True, PACKED)]
