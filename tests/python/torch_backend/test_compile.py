import pytest
import torch
from torch.nn import functional as F

from tilewright.torch import coverage

NAN, INF = float("nan"), float("inf")

pytestmark = pytest.mark.usefixtures("kernels")


def compiled(function, **options):
    return torch.compile(function, backend="tilewright", **options)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_like_float64(function, *arguments, run=None):
    expected = function(*(x.double() if x.is_floating_point() else x for x in arguments))
    found = (run or compiled(function))(*arguments)
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=4e-6 * expected.abs().max().item())


SPECIAL = torch.tensor([[1, NAN, INF, -0.0, NAN, 0], [-INF] * 6, [2, -3, 2, -INF, 0.5, -2.5]])
SEMANTICS = {
    "NaN is the greatest": lambda x: (
        x.topk(3).values,
        x.topk(2, largest=False).values,
        x.argmax(1),
        x.argmin(1),
    ),
    "a descending sort is stable": lambda x: tuple(x.sort(dim=1, descending=True, stable=True)),
    "a row of -inf has a softmax of NaN": lambda x: (
        x.softmax(1),
        x[1:].softmax(1) @ torch.ones(6, 2),
        x.log_softmax(1),
    ),
    "a row with +inf has a softmax of NaN": lambda x: (
        (-x).softmax(1),
        torch.ops.aten._safe_softmax(-x, 1),
        torch.ops.aten._safe_softmax(x, 1),
        (-x).log_softmax(1),
    ),
    "extremes keep NaN": lambda x: (
        x.amax(1),
        x.relu(),
        x.clamp(0, 1),
        torch.minimum(x, x.flip(1)),
        x.logsumexp(1),
    ),
    "functions of special values": lambda x: (
        x.expm1(),
        x.sinh(),
        x.sign(),
        x**0.5,
        x**2,
        F.softplus(x),
        F.elu(x),
        x.bool(),
    ),
    "negative indices wrap": lambda x: x[:, (x[2] > 0).long() - 2],
    "narrow integers wrap": lambda x: (
        (x[2].nan_to_num(0, 0, 0) * 100).to(torch.int8) * 3,
        (x[2] > 0) + (x[2] > 1),
    ),
    "integers divide both ways": lambda x: [
        (x[2, :3].long() * 5).div(-4, rounding_mode=m) for m in (None, "trunc", "floor")
    ],
    "16-bit values compare as rounded": lambda x: (
        x.bfloat16() + 2**-10 == x.bfloat16(),
        x.bfloat16() == 0.501,
    ),
    "scalars do not promote": lambda x: (x.half() * x[2, 0].double(), x[2, :3].int() * 1.5),
}


@pytest.mark.parametrize("name", SEMANTICS)
def test_pytorchs_meaning_holds_where_ours_differs(name, kernels):
    function = SEMANTICS[name]
    torch.testing.assert_close(compiled(function, fullgraph=True)(SPECIAL), function(SPECIAL), equal_nan=True)
    assert len(kernels) == 1


def test_bad_indices_and_divisors_are_errors():
    with pytest.raises(IndexError, match=r"index 7 .* out of range"):
        compiled(lambda x, at: x[at] + 1)(normal(4), torch.tensor([1, 7]))
    with pytest.raises(ValueError, match="integer division by zero"):
        compiled(lambda a, b: a // b)(torch.tensor([4, 5]), torch.tensor([2, 0]))


@pytest.mark.parametrize("model", [lambda x, n: x * (7 // n), lambda x, n: x + len(x) % n])
def test_a_dynamic_number_that_divides_another_may_not_be_zero(model):
    run, x = compiled(model, dynamic=True), normal(5)
    for n in 2, -3:
        torch.testing.assert_close(run(x, n), model(x, n))
    with pytest.raises((ValueError, ZeroDivisionError), match="by zero"):
        run(x, 0)


def test_one_kernel_serves_every_dynamic_size(kernels):
    weight = normal(24, 16)

    def model(x, weight):
        y = F.linear(F.layer_norm(x, (16,)), weight)[:, 1:]
        return (y.flatten(0, 1) * torch.arange(y.shape[0] * y.shape[1])[:, None]).cumsum(0) / x.shape[1]

    run = compiled(model, dynamic=True)
    for batch, tokens in ((2, 7), (3, 40), (5, 3)):
        assert_like_float64(model, normal(batch, tokens, 16), weight, run=run)
    assert len(kernels) == 1


def test_slices_of_a_dynamic_axis_clamp_and_broadcast():
    def model(x):
        return x[:, -6:-1].sum() + (x - x[:, :1]) / x[:, -1:].exp() + x.split([1, x.shape[1] - 1], 1)[0]

    run = compiled(model)
    for length in (9, 8, 5):
        assert_like_float64(model, normal(3, length), run=run)


def test_a_variable_does_not_hide_a_builtin():
    def model(x, at, values):
        return x[:, 1:].index_add(1, at, values)

    assert_like_float64(model, normal(3, 5), torch.tensor([0, 2]), normal(3, 2))


def test_log2_is_exact_at_powers_of_two():
    assert compiled(lambda x: x.log2().floor())(2.0 ** torch.arange(-20, 20)).tolist() == list(range(-20, 20))


@pytest.mark.parametrize("dynamic", [False, True])
def test_norms_scans_padding_and_searches_are_compiled_whole(dynamic, interpreted):
    def model(x, edges):
        y = x[None]
        return (
            F.pairwise_distance(x, x.flip(0)),
            torch.linalg.vector_norm(x, 3, dim=0),
            torch.linalg.vector_norm(x.relu(), 0),
            x.prod(1),
            x.cumprod(0),
            *x.round().cummax(1),
            *x.round().cummin(0),
            x.roll((1, -2), (0, 1)),
            x.roll(3),
            *(F.pad(y, (1, 2, 2, 0), mode) for mode in ("reflect", "replicate")),
            F.pad(x, (x.shape[0], 1), value=2.5),
            torch.searchsorted(edges, x, right=True),
            torch.bucketize(x, edges[0], out_int32=True),
            torch.atan2(x, x.flip(1)) + x.tanh().acos() + x.abs().log10(),
        )

    x, edges = normal(4, 6), normal(4, 7).sort().values
    for found, expected in zip(
        compiled(model, dynamic=dynamic)(x, edges), model(x.double(), edges.double()), strict=True
    ):
        assert found.is_floating_point() or found.dtype == expected.dtype
        torch.testing.assert_close(
            found.double(), expected.double(), rtol=0, atol=4e-6 * expected.abs().max().item()
        )
    assert dynamic or not coverage(model, x, edges).others


def test_results_have_pytorchs_strides_and_aliases():
    def model(x):
        y = x.permute(0, 2, 3, 1) * 2
        return y, y[1:, ::2], x.transpose(0, 1), x.sum(1).expand(2, -1, -1, -1)

    x = normal(2, 3, 4, 5)
    found, expected = compiled(model)(x), model(x)
    torch.testing.assert_close(found, expected, check_stride=True)
    assert found[1].untyped_storage().data_ptr() == found[0].untyped_storage().data_ptr()
    assert found[2].data_ptr() == x.data_ptr()


def test_writes_to_arguments_happen():
    def model(cache, x, at):
        cache[:, at] = x.exp()
        cache[0].mul_(2)
        return cache.sum(1)

    ours, theirs, arguments = normal(3, 6), normal(3, 6), (normal(3, 2), torch.tensor([4, -1]))
    torch.testing.assert_close(compiled(model)(ours, *arguments), model(theirs, *arguments))
    torch.testing.assert_close(ours, theirs)


def test_the_rest_stays_with_pytorch_and_is_listed(interpreted):
    def model(x, filters):
        y = F.conv2d(x.tanh(), filters).relu()
        return torch.asinh(y).sum(1) + torch.fft.fft(y.mean(1)).real

    arguments = normal(2, 3, 8, 8), normal(4, 3, 3, 3)
    assert_like_float64(model, *arguments)
    report = coverage(model, *arguments)
    assert report.others == {
        "aten.asinh.default": 1,
        "aten._fft_r2c.default": 1,
    }
    assert (report.compiled, report.share) == (6, 6 / 8)
    assert "6 of 8 operations" in str(report)


def test_random_numbers_keep_their_order(interpreted):
    def model(x):
        return (x + torch.rand(4)).exp() * torch.rand(4) + F.dropout(x, 0.5)

    results = []
    for run in (model, compiled(model)):
        torch.manual_seed(1)
        results.append(run(normal(4)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("dynamic", [False, True])
def test_attention_that_is_written_out_keeps_no_scores(kernels, dynamic):
    def attention(q, k, v):
        return torch.softmax(q @ k.transpose(-1, -2) / 4, -1) @ v

    arguments = [normal(2, 3, 700, 16) + i for i in range(3)]
    for x in arguments if dynamic else ():
        torch._dynamo.mark_dynamic(x, 2)
    assert_like_float64(attention, *arguments)
    assert "online softmax" in kernels[0].explain(*arguments)


def test_like_layers_share_one_kernel(kernels):
    def model(x, *weights):
        for up, down in zip(weights[::2], weights[1::2], strict=True):
            x = x + F.linear(F.linear(F.layer_norm(x, (8,)), up).relu(), down)
        return x

    assert_like_float64(model, normal(2, 5, 8), *(normal(8, 8) + i / 10 for i in range(12)))
    assert (len(kernels), len(set(kernels))) == (6, 1)


def test_graphs_that_differ_only_in_a_constant_do_not_share_a_kernel(interpreted):
    def model(x, zero):
        return 1 / (x * zero)

    found = [compiled(model, dynamic=False)(torch.ones(1), zero).item() for zero in (0, -0.0)]
    assert found == [INF, -INF]


def test_a_kernel_has_pytorchs_names_and_no_unused_work(interpreted):
    x = normal(4, 8)
    compiled(lambda x, unread: x.max(1).values.exp() + torch.zeros_like(unread))(x, normal(4))
    explanation = str(interpreted[0].explain(x))
    assert "max = reduce" in explanation and "exp" in explanation
    assert explanation.count("reduce") == 1


def test_a_tensor_that_needs_a_gradient_is_refused():
    layer = torch.nn.Linear(4, 4)
    with pytest.raises(RuntimeError, match=r"requires grad.*torch.no_grad\(\)"):
        compiled(layer)(normal(2, 4))
    with torch.inference_mode():
        torch.testing.assert_close(compiled(layer)(normal(2, 4)), layer(normal(2, 4)))


def test_inductors_mode_and_options_are_accepted(interpreted):
    for extra in ({"mode": "max-autotune"}, {"options": {"epilogue_fusion": True}}):
        assert compiled(lambda x: x * 2 + 1, **extra)(torch.arange(4.0)).tolist() == [1, 3, 5, 7]


def test_coverage_does_not_use_up_dynamos_recompilations(interpreted):
    def model(x):
        y = x.sin().asinh()
        torch._dynamo.graph_break()
        return y.erfc() + 1

    for _ in range(torch._dynamo.config.recompile_limit + 2):
        report = coverage(model, normal(4))
        assert (report.compiled, report.others.total()) == (2, 2)
    graphs = []
    torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)(normal(4))
    assert len(graphs) == 2


def test_a_dynamic_slice_may_become_empty():
    def model(x):
        rest = x[2:]
        return rest.softmax(0), rest.log_softmax(0), rest.softmax(0) @ rest[:, None], rest.logsumexp(0)

    run = compiled(model, dynamic=True)
    for length in (5, 2, 3):
        torch.testing.assert_close(run(normal(length)), model(normal(length)))


def test_a_negative_view_keeps_its_sign(interpreted):
    z = torch.complex(normal(4), normal(4).exp())
    torch.testing.assert_close(compiled(lambda z: z.conj().imag * 2 + 1)(z), 1 - 2 * z.imag)
    torch.testing.assert_close(compiled(lambda x: x * 2 + 1)(z.conj().imag), 1 - 2 * z.imag)


def test_a_dynamic_size_need_not_fit_the_type_that_it_meets():
    def model(x):
        n = x.shape[0]
        return x + n, x > n, x.to(torch.int8) * n, x.int() + n * 2**24

    x = torch.arange(300).to(torch.uint8)
    torch.testing.assert_close(compiled(model, dynamic=True)(x), model(x))


def test_a_chain_of_views_may_be_long(interpreted):
    def model(x):
        x = x * 2
        for _ in range(200):
            x = x.T[1:]
        return x + 1, x

    assert_like_float64(lambda x: torch.cat(model(x)), normal(103, 104))


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_transformer_layers_are_compiled(norm_first, interpreted):
    torch.manual_seed(0)
    activation = "gelu" if norm_first else "relu"
    layer = torch.nn.TransformerEncoderLayer(
        16, 2, 32, 0, activation, batch_first=True, norm_first=norm_first
    )
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1) if norm_first else None

    def model(x):
        weights = layer.self_attn(x, x, x, average_attn_weights=norm_first)[1]
        return torch.cat([layer(x, causal, padding).flatten(), weights.flatten()])

    with torch.no_grad():
        layer.eval()
        found, report = compiled(model)(normal(2, 5, 16)), coverage(model, normal(2, 5, 16))
        layer.double()
        torch.testing.assert_close(found.double(), model(normal(2, 5, 16).double()), rtol=0, atol=1e-5)
    assert not report.others
