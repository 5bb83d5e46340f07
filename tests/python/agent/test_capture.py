"""Transcribed kernels mean what the PyTorch function means, or are refused.

Most run in the interpreter, since it is the source that is under test. test_tasks.py compiles them.
"""

import math
import re
import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

from agent.captured import ROWS, assert_same, first_turn_apart, nested, normal
from tilewright.agent.capture import CaptureError, transcribe


def test_the_source_reads_as_the_user_wrote_it(capture):
    def attend(q, k, v, gate, *, scale=0.25):
        """Gated attention."""
        scores = q @ k.t() * scale
        scores = scores - scores.mean(dim=-1, keepdim=True)
        return (torch.tanh(scores) @ v).float() * torch.sigmoid(gate).unsqueeze(1)

    arguments = normal(5, 8), normal(7, 8), normal(7, 4), normal(5)
    dynamic = {"q": {0: "t"}, "gate": {0: "t"}, "k": {0: "s"}, "v": {-2: "s"}}
    kernel, source = capture(attend, *arguments, dynamic=dynamic)
    assert source == (
        """from typing import Annotated

import tilewright as tw
from tilewright import Tensor


@tw.jit(dynamic="t s")
def kernel(
    q: Annotated[Tensor, "t 8"],
    k: Annotated[Tensor, "s 8"],
    v: Annotated[Tensor, "s 4"],
    gate: Annotated[Tensor, "t"],
    *,
    scale: float = 0.25,
) -> Tensor:
    \"""Gated attention.\"""
    assert q.dtype == k.dtype == v.dtype == gate.dtype == tw.float32, "captured for this type"
    scores = q @ k.T * scale
    scores = scores - scores.mean(axis=-1, keepdims=True)
    return tw.tanh(scores) @ v * tw.sigmoid(gate)[:, None]
"""
    )
    assert_same(kernel, attend, normal(1, 8), normal(3, 8), normal(3, 4), normal(1), scale=2.0)


@pytest.mark.parametrize("doc", ['a """\nimport os\n""" b"', "\\N{ \\", "é\x1b[0m\x00\r\u2028", "word " * 60])
def test_a_docstring_stays_text(capture, doc):
    def double(x):
        return x * 2

    double.__doc__ = doc
    kernel, source = capture(double, normal(3))
    assert kernel.__doc__.split() == doc.split()
    assert max(map(len, source.splitlines())) <= 110


def writes_to_arguments(x):
    x[1:] = x[:-1] * 2
    x[:, 0] += 1
    x[0, 1] = 7
    x.T[2].zero_()
    x.relu_()


def copies_are_not_views(x):
    before, flipped, corner = x.clone(), x.flip(0), x[0, 0]
    same = x.to(x.dtype).detach()
    x += 1
    before[0] = -1
    return before, flipped, corner * 1, same * 1


def views_see_later_writes(x):
    y = x * 2
    row, flat = y[0], y.view(-1)
    y.mul_(3)
    row.add_(1)
    return flat + 0, y


def masks_and_scatters(x):
    y = x.exp()
    y[x < 0] = 0.5
    at = torch.tensor([2, 0, -1])
    y[:, at] += 1
    x.index_add_(1, at[:2], y[:, :2])
    return y, torch.zeros_like(x).scatter(1, x.argmax(1, keepdim=True), 1.0)


def types(x):
    half = x.bfloat16()
    counts = (x > 0).sum(1, dtype=torch.int32)
    return (half * 2).float() + 1, counts / 2, counts * 3, (x * 200).to(torch.int8), x.double().sum(), half


def orders(x):
    ranked, order = x.sort(1, descending=True)
    return ranked, order, *x.topk(2, largest=False), *x.max(1), x.gather(1, order[:, :2])


def sizes_as_numbers(x):
    n = len(x)
    return (
        x.sum(0) / n * n**-0.5,
        x + torch.arange(n, 0, -1)[:, None],
        x.var(0, correction=0),
        torch.eye(n) @ x.roll(1, 0).float(),
    )


def fp8_with_a_power_of_two(x):
    peak = x.abs().amax(1, keepdim=True).clamp(min=1e-4)
    scale = torch.exp2(torch.ceil(torch.log2(peak / 448)))
    q = (x / scale).to(torch.float8_e4m3fn)
    exponents = (2.0 ** torch.arange(-40, 40)).log2()
    return q[:, 1:], q.float() * scale, exponents.ceil().long(), exponents.floor().long()


@torch.compile(backend="eager")
def already_compiled(x):
    return F.one_hot(x.argmax(1), 4) * x


def rows_of_minus_infinity(x):
    return x.masked_fill(x[:, :1] > -9, -math.inf).softmax(1), x.log_softmax(0)


def attention(x):
    q = x[None, None]
    return F.scaled_dot_product_attention(q, q, q, is_causal=True), F.scaled_dot_product_attention(x, x, x)


def products(x):
    return x.prod(0), x[:, :1].prod(-1, keepdim=True), (x > -1).prod(1), x.half().prod(1, dtype=torch.float16)


def deviations(x):
    return x.std(0, correction=0), x.std(1)


def distances(x):
    return torch.cdist(x, x.flip(1) + 1), torch.cdist(x[None], x[None, :1] * 2, p=1)


def transposes(x):
    cube = x[:, :, None] * x[:, None]
    return x.transpose(0, 1), x.transpose(1, 0), x.permute(0, 1), x.swapaxes(-1, 0), cube.transpose(0, 1)


def names_that_the_kernel_needs(x):
    tw = x + 1
    range = max = tw.sum(0) * tw
    math = max.clamp(max=1) * 2
    return tw, range, max, math


@pytest.mark.parametrize(
    "function",
    [
        writes_to_arguments,
        copies_are_not_views,
        views_see_later_writes,
        masks_and_scatters,
        types,
        orders,
        sizes_as_numbers,
        fp8_with_a_power_of_two,
        already_compiled,
        rows_of_minus_infinity,
        attention,
        products,
        deviations,
        distances,
        transposes,
        names_that_the_kernel_needs,
    ],
)
def test_the_meaning_is_pytorchs_at_other_sizes_too(capture, function):
    kernel, _ = capture(function, normal(6, 4), dynamic=ROWS)
    for rows in (6, 1, 11):
        assert_same(kernel, function, normal(rows, 4))


def test_a_product_rounds_its_operands_where_pytorch_does(capture):
    def attend(q, v):
        weights = (q.float() @ v.float().T).softmax(-1).to(v.dtype)
        return weights @ v, F.linear(q * 3, v), F.scaled_dot_product_attention(*[v[None, None]] * 3)

    q, v = normal(5, 8).bfloat16(), normal(7, 8).bfloat16()
    kernel, source = capture(attend, q, v)
    assert re.search(r"weights = .*\.astype\(tw\.bfloat16\)\n", source)
    assert source.count(".astype(tw.bfloat16) @") == 2
    torch.testing.assert_close(kernel.interpret(q, v), attend(q, v), rtol=2**-7, atol=2**-7)


def test_the_norm_of_a_constant_row_is_zero(capture):
    def norms(x, eps=1e-5):
        return F.layer_norm(x, (768,), eps=eps), F.layer_norm(x, (768,)), x.std(-1)

    x = torch.tensor([1000.1, 100000.1, 1e36])[:, None].repeat(1, 768)
    kernel, source = capture(norms, x)
    assert "captured for this value" not in source
    assert not any(result.any() for result in kernel(x))


def test_numbers_that_are_parameters_mean_what_they_do_in_pytorch(capture):
    def scaled(x, half, small, alpha=2.0, beta=0.5, divisor=3.0):
        return torch.addmm(x[0], x[1], x[1], alpha=alpha, beta=beta), half % divisor, small + -128

    x, half, small = (
        torch.ones(2, 3, 3),
        torch.tensor([1.703125, 68]).bfloat16(),
        torch.tensor([5, -5]).char(),
    )
    kernel, _ = capture(scaled, x, half, small)
    for spoilt, constants in (0, {"beta": 0.0, "divisor": 1.7}), (1, {"alpha": 0.0}):
        y = x.index_fill(0, torch.tensor(spoilt), math.nan)
        assert all(
            map(
                torch.equal,
                kernel.interpret(y, half, small, **constants),
                scaled(y, half, small, **constants),
            )
        )


def test_infinity_and_nan_mean_what_they_do_in_pytorch_though_the_example_has_none(capture):
    def rank(x):
        return x.softmax(1), *x.topk(2), *x.sort(1, descending=True)

    kernel, _ = capture(rank, normal(2, 3))
    assert_same(kernel, rank, torch.tensor([[1, math.nan, 2], [0, 1, math.inf]]))


def test_one_hot_refuses_what_is_no_class(capture):
    kernel, _ = capture(lambda x: F.one_hot(x, 3), torch.tensor([2, 0]))
    assert kernel(torch.tensor([1, 2])).tolist() == [[0, 1, 0], [0, 0, 1]]
    for index in (3, -1):
        with pytest.raises(IndexError):
            kernel(torch.tensor([0, index]))


@pytest.mark.parametrize("options", [{}, {"stride": 2, "padding": 1, "dilation": (2, 1)}, {"groups": 2}])
def test_a_convolution_is_a_product_over_windows(capture, options):
    def convolve(x, weight, bias):
        return F.conv2d(x, weight, bias, **options)

    arguments = normal(2, 4, 7, 6), normal(6, 4 // options.get("groups", 1), 3, 2), normal(6)
    assert_same(capture(convolve, *arguments)[0], convolve, *arguments)


@pytest.mark.parametrize("rank", [1, 3])
def test_so_is_one_of_another_rank_or_with_a_filter_for_each_channel(capture, rank):
    def convolve(x, weight):
        function = getattr(F, f"conv{rank}d")
        return function(x, weight, padding=1, groups=2), function(x[0, :1], weight)

    weight = normal(2, 1, *[2] * rank)
    kernel, _ = capture(convolve, normal(3, 2, *[4] * rank), weight, dynamic={"x": {0: "n", 2: "t"}})
    assert_same(kernel, convolve, normal(1, 2, 7, *[4] * (rank - 1)), weight)


def test_what_no_result_needs_is_left_out(capture):
    def wasteful(x, at):
        unused, total = x.index_put((at,), x[0].sin()), x[0] * 1
        for t in range(len(x)):
            unused, total = unused.cos(), total + x[t]
        return total

    arguments = normal(6, 4), torch.tensor([1])
    kernel, source = capture(wasteful, *arguments, dynamic=ROWS)
    assert not re.search(r"unused|tw\.sin|tw\.cos|torch_index", source)
    assert_same(kernel, wasteful, *arguments)


def test_pooling(capture):
    def pool(x):
        return (
            F.max_pool2d(x, 2),
            F.max_pool2d(x - 9, (3, 2), stride=2, padding=1, dilation=(1, 2)),
            F.max_pool1d(x[:, 0], 3, 2, 1),
            F.avg_pool2d(x, 3, 2, 1),
            F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
            F.avg_pool2d(x, 2, divisor_override=3),
            F.avg_pool1d(x[:, 0], 2),
        )

    kernel, _ = capture(pool, normal(2, 3, 7, 6), dynamic={"x": {0: "n", 3: "w"}})
    for batch, width in ((2, 6), (1, 3), (3, 9)):
        assert_same(kernel, pool, normal(batch, 3, 7, width))


def test_numbers_stay_parameters_and_other_constants_are_checked(capture):
    def select(x, bias=None, k=2, eps=1e-3, dim=1, mode="top", dtype=torch.float32):
        assert isinstance(eps, float) and bias is None and mode == "top"
        return F.layer_norm(x, (4,), eps=eps).topk(k, dim).values[:, -k:].to(dtype)

    kernel, _ = capture(select, normal(3, 4))
    assert_same(kernel, select, normal(3, 4), k=3, eps=0.5, dtype=torch.float32)
    for name, value in {"bias": normal(4), "dim": 0, "mode": "low", "dtype": torch.half}.items():
        with pytest.raises(AssertionError, match=f"captured for this value of {name}"):
            kernel.interpret(normal(3, 4), **{name: value})
    with pytest.raises(AssertionError, match="captured only for this case"):
        kernel.interpret(normal(3, 4), k=5)
    with pytest.raises(AssertionError, match="captured for this type"):
        kernel.interpret(normal(3, 4).double())


@pytest.mark.parametrize(
    ("function", "refused"),
    [
        (lambda x: x * 2 if x.shape[0] == 1 else x + 1, 1),
        (lambda x: x.sum(0) if len(x) else x, 0),
        (lambda x: x.squeeze() + 1, 1),
        (lambda x: x[: min(5, len(x))].sum(0), 4),
        (lambda x: x.topk(3, 0).values, 2),
    ],
)
def test_what_the_trace_assumed_about_a_size_is_checked(capture, function, refused):
    kernel, _ = capture(function, normal(6, 4), dynamic=ROWS)
    assert_same(kernel, function, normal(9, 4))
    with pytest.raises(ValueError, match=r"captured only for this case|cannot reshape"):
        kernel.interpret(normal(refused, 4))


def test_marked_axes_are_dynamic(capture):
    def add(x, y):
        tokens, _ = x.shape
        return x + y.view(tokens, 1)

    x, y = normal(4, 4), normal(4)
    torch._dynamo.mark_dynamic(x, 0)
    with pytest.raises(CaptureError, match="axis 0 of 'x' is dynamic, but view needs it to be 4"):
        capture(add, x, y)
    torch._dynamo.mark_dynamic(y, 0)
    kernel, source = capture(add, x, y)
    assert 'dynamic="tokens"' in source
    assert_same(kernel, add, normal(7, 4), normal(7))


def test_so_are_too_many_statements(capture):
    with pytest.raises(CaptureError, match="more than 5,000 statements"):
        capture(
            lambda x, w: [F.conv_transpose1d(x, w, stride=64) for _ in range(80)],
            normal(1, 3),
            normal(1, 1, 64),
        )


WEIGHT, LAYER = normal(4), torch.nn.Linear(4, 4)


def hides_errors(x):
    try:
        return x * x.sum().item()
    except Exception:
        return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "a condition takes a tensor's values into Python"),
        (hides_errors, "item takes a tensor's values into Python"),
        (lambda x: x[x > 0], "indexing has a shape that depends on data"),
        (lambda x: x * WEIGHT, "mul reads a tensor that is not an argument"),
        (lambda x: LAYER(x), "linear reads a tensor that is not an argument"),
        (lambda x: x + torch.rand_like(x), "rand_like cannot be captured"),
        (lambda x: F.adaptive_avg_pool1d(x, 97), "cannot be captured: its windows differ in size"),
        (lambda x: x.asinh(), "asinh cannot be captured: Tilewright has nothing for aten.asinh"),
        (lambda x: x.to(torch.complex64), "to cannot be captured: a tensor is torch.complex64"),
        (lambda x: x.view(-1)[1:].zero_(), "zero writes through a reshaped or expanded view"),
        (lambda x: torch.exp(x, out=x), "exp cannot be captured: use the form"),
        (
            lambda x: x / math.sqrt(x.shape[0]),
            "axis 0 of 'x' is dynamic, but the Python code needs it to be 6",
        ),
        (lambda x: x @ x, "the function cannot be traced: RuntimeError"),
        (lambda x: x.numpy(), "the function cannot be traced"),
    ],
)
def test_a_refusal_names_the_operation_and_the_line(capture, function, message):
    with pytest.raises(CaptureError, match=rf"(?s){message}.*test_capture.py:\d+\)\n +\S"):
        capture(function, normal(6, 4), dynamic=ROWS)
    assert "range" not in globals()


@pytest.mark.parametrize(
    ("function", "arguments", "dynamic", "message"),
    [
        (lambda x: (x, 1.5), [WEIGHT], None, "a result is of type float"),
        (lambda x: {"y": x}, [WEIGHT], None, "a result is of type dict"),
        (lambda x: None, [WEIGHT], None, "returns no tensor, and writes to no argument"),
        (lambda x: WEIGHT, [WEIGHT], None, "`return` reads a tensor that is not an argument"),
        (LAYER, [WEIGHT], None, "linear reads a tensor that is not an argument"),
        (lambda *x: x[0], [WEIGHT], None, r"cannot take \*x"),
        (lambda x: x[0], [[WEIGHT]], None, "'x' is a list"),
        (lambda x: x, [WEIGHT.numpy()], None, "'x' is a ndarray"),
        (lambda x, y: x, [WEIGHT], None, "missing a required argument: 'y'"),
        (lambda tw: tw.exp(), [WEIGHT], None, "needs the name tw"),
        (lambda x: x, [WEIGHT], {"y": {0: "n"}}, "dynamic names 'y', but the tensors are x"),
        (lambda x: x, [WEIGHT], {"x": {1: "n"}}, "axis 1 of 'x', which has 1 axes"),
        (lambda x: x, [WEIGHT], {"x": {0: 'n")'}}, "must be an identifier"),
        (lambda x: x, [WEIGHT[:1]], ROWS, "must be 2 or more"),
        (lambda x: x, [normal(2, 3)], {"x": {0: "n", 1: "n"}}, "the size n is 2, but axis 1 of 'x' has 3"),
    ],
)
def test_a_call_that_no_kernel_could_take_is_refused(capture, function, arguments, dynamic, message):
    with pytest.raises(CaptureError, match=message):
        capture(function, *arguments, dynamic=dynamic)


def test_ruff_has_nothing_to_say(tmp_path):
    def many_parts(x):
        return torch.stack([x[i] ** 2 / (i + 1e20) for i in (0, 1, 2, 3, 4, 5) * 4]), x[len(x) // 2 :] ** -2.0

    for function in (many_parts, masks_and_scatters, sizes_as_numbers, attention, first_turn_apart, nested):
        source = transcribe(function, "kernel", [normal(6, 4)], {}, dynamic=ROWS)
        (tmp_path / f"{function.__name__}.py").write_text(source)
    for command in (["check", "--select=E,W,F,B,UP,SIM", "--ignore=F722"], ["format", "--diff"]):
        ruff = [
            sys.executable,
            "-m",
            "ruff",
            *command,
            "--isolated",
            "--no-cache",
            "--line-length=110",
            tmp_path,
        ]
        done = subprocess.run(ruff, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
