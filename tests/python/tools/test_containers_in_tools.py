import ast
import json
from typing import Annotated, NamedTuple

import numpy as np
import pytest

import tilewright as tw
from support import random
from tilewright import Tensor

ODD = "a*/\n\"'\\{"  # it must stay text wherever it goes


class Cache(NamedTuple):
    rows: Annotated[Tensor, "t d"]
    gain: tw.Float
    shift: int


@tw.jit(dynamic="t")
def store(x: Annotated[Tensor, "t d"], caches: dict[str, Cache], order=(1, 0)):
    for cache in caches.values():
        cache.rows[...] = x * cache.gain + cache.shift
    return {"sum": x.sum(1), "more": [x.transpose(order) * 2]}


def reference(x, caches, order=(1, 0)):
    for cache in caches.values():
        cache.rows[...] = x * cache.gain + cache.shift
    return {"more": [x.T * 2], "sum": x.sum(1)}


@pytest.fixture
def caches():
    given = {"k": Cache(np.zeros((3, 4), "f4"), 2.0, 1), ODD: Cache(np.zeros((3, 4), "f4"), 3.0, 0)}
    yield given
    assert not any(cache.rows.any() for cache in given.values())


def test_explain_source_profile_and_tune(caches, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TUNING_DIR", str(tmp_path))
    x, bound = random(3, 4), store.bind(caches=caches)
    assert bound.source(x) == store.source(x, caches) and "caches_k_rows" in bound.source(x)
    assert "caches['k'].rows" in bound.explain(x)
    assert "store" in str(bound.profile(x))
    record = json.loads(bound.tune(x, seconds=0.01).record.read_text())
    assert record["entries"][0]["sizes"] == {"t": 3}


def test_verify(caches):
    verdict = store.bind(caches=caches).verify(reference, random(3, 4), seed=1)
    assert verdict, verdict
    verdict = store.verify(lambda x, caches: (x.sum(1), x.T * 2), random(3, 4), caches)
    assert not verdict and "argument 'caches['k'].rows' differs" in str(verdict)
    verdict = store.verify(lambda x, caches: {"total": x.sum(1), "more": [x.T * 2]}, random(3, 4), caches)
    assert not verdict and "must return result['sum'], result['more'][0]" in str(verdict)


def test_export_names_each_leaf(caches, tmp_path):
    root = store.bind(caches=caches).export(tmp_path / "out", random(3, 4), targets="portable")
    assert (
        "int tw_store(const DLTensor* x, const DLTensor* caches_k_rows, double caches_k_gain, "
        "const DLTensor* caches_a_n_rows, double caches_a_n_gain, "
        "const DLTensor* result_sum, const DLTensor* result_more_0);"
    ) in (root / "include" / "tw_store.h").read_text()
    constants = json.loads((root / "tilewright.json").read_text())["constants"]
    assert constants == {"caches['k'].shift": "1", f"caches[{ODD!r}].shift": "0", "order": "(1, 0)"}


def test_a_launcher_takes_the_leaves(caches):
    launcher = ast.parse(store.bind(caches=caches).emit("cuda", random(3, 4))).body[-1]
    assert [x.arg for x in launcher.args.args][:3] == ["x", "caches_k_rows", "caches_k_gain"]
