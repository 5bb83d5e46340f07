"""Each distinct launch is compiled once, and workspace does not grow with the tokens."""

import re
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close
from tilewright import Tensor

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32) / np.float32(shape[-1]) ** 0.5


def pieces(source):
    return len(re.findall(r"^static ", source, re.MULTILINE))


def mix(x, w, cache, rows):
    cache[rows] = tw.tanh(x @ w.T)
    return x + tw.softmax(x @ cache.T) @ cache


@pytest.mark.parametrize("layer", [mix, tw.jit(mix)], ids=["helper", "kernel"])
def test_more_layers_add_no_code_and_no_graph(layer):
    @tw.jit
    def model(x, weights, caches, rows):
        for i, w in enumerate(weights):
            x = layer(x, w, caches[i], rows)
        return x

    def arguments(count):
        return normal(24, 64), [normal(64, 64) for _ in range(count)], normal(count, 40, 64), np.arange(24)

    few, many = model.source(*arguments(15)), model.source(*arguments(30))
    assert pieces(many) == pieces(few)
    assert many.count(".run(runtime)") == few.count(".run(runtime)") == 1

    x, weights, caches, rows = arguments(30)
    expected, stored = x.astype(np.float64), caches.astype(np.float64)
    for w, cache in zip(weights, stored, strict=True):
        cache[rows] = np.tanh(expected @ w.T)
        z = expected @ cache.T
        p = np.exp(z - z.max(axis=1, keepdims=True))
        expected = expected + p / p.sum(axis=1, keepdims=True) @ cache
    assert_close(model(x, weights, caches, rows), expected, tolerance=1e-4)


def test_equal_launches_fail_with_their_own_messages():
    kernel = tw.jit(lambda x, first, second: (x[first], x[second]))
    x, good, bad = normal(3, 2), np.zeros(500, np.int64), np.full(500, 9)
    with pytest.raises(IndexError, match="first"):
        kernel(x, bad, good)
    with pytest.raises(IndexError, match="second"):
        kernel(x, good, bad)


def test_an_edit_compiles_only_what_it_changes(python, tmp_path):
    log, compiler = tmp_path / "sources", tmp_path / "cxx"
    compiler.write_text(
        f'#!/bin/sh\nfor word; do case $word in *.cpp) cat "$word" >> {log}; esac; done\nexec c++ "$@"\n'
    )
    compiler.chmod(0o700)
    script = """
        @tw.jit
        def {name}({x}, w, y):
            return {x} @ w, tw.sort(y), tw.{function}(y)
        print(round(float({name}(*[np.ones((32, 32), np.float32)] * 3)[2][0, 0]), 3))
    """
    assert python(script.format(name="one", x="x", function="sin"), CXX=str(compiler)) == "0.841"
    assert "tl::sin" in log.read_text()
    log.unlink()
    assert python(script.format(name="other", x="renamed", function="cos"), CXX=str(compiler)) == "0.54"
    assert "tl::cos" in log.read_text()
    assert not re.search(r"matmul|dot_products|tl::sort<[^(]*;", log.read_text())


def feed_forward(x: Annotated[Tensor, "t d"], up, down, cache: Annotated[Tensor, "t d"]):
    wide = tw.tanh(x @ up.T)
    cache[...] = x * 2
    earlier = cache[::-1] + tw.arange(x.shape[0])[:, None] % 7
    return wide @ down.T + earlier


@pytest.mark.parametrize("dynamic", ["t", ""])
def test_workspace_holds_a_band_of_the_tokens(dynamic):
    kernel, up, down = tw.jit(feed_forward, dynamic=dynamic), normal(8192, 2048), normal(2048, 8192)

    def workspace(tokens):
        x = np.empty((tokens, 2048), np.float32)
        prepared = kernel._prepare(x, up, down, np.empty_like(x))
        return prepared.estimate(prepared.plan()).workspace

    assert 0 < workspace(100_000) < 1.1 * workspace(20_000) < 250 << 20
    for tokens in [0, 3, 2101] if dynamic else [3101]:
        x, cache = normal(tokens, 2048), np.empty((tokens, 2048), np.float32)
        assert "rows at a time" in kernel.explain(x, up, down, cache)
        rows = np.arange(tokens)[::-50]
        expected = np.tanh(x[rows].astype(np.float64) @ up.T) @ down.T + 2 * x[::-1][rows] + rows[:, None] % 7
        assert_close(kernel(x, up, down, cache)[rows], expected)


def test_workspace_does_not_grow_with_the_layers():
    @tw.jit(dynamic="t")
    def model(x: Annotated[Tensor, "t d"], layers):
        for up, down in layers:
            x = x + tw.tanh(x * tw.rsqrt((x * x).mean(axis=-1, keepdims=True)) @ up) @ down
        return x

    def layers(count):
        return [(normal(128, 512) / 9 + i / 99, normal(512, 128) / 19) for i in range(count)]

    def workspace(count):
        prepared = model._prepare(normal(2048, 128), layers(count))
        return prepared.estimate(prepared.plan()).workspace

    assert workspace(24) < 1.5 * workspace(6)
    x, weights = normal(13_001, 128), layers(6)
    assert "rows at a time" in model.explain(x, weights)
    expected = x[::-100].astype(np.float64)
    for up, down in weights:
        expected += np.tanh(expected / np.sqrt((expected**2).mean(axis=-1, keepdims=True)) @ up) @ down
    assert_close(model(x, weights)[::-100], expected)
