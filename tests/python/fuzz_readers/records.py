"""A tuning record. Its settings go through the passes and the emitter, but the C++ is not compiled."""

import json
import warnings
from typing import Annotated

import numpy as np

import tilewright as tw
from tilewright.language import records

from . import mutations

_WORDS = ["t", "k", "pack_right", "pack_both", "dot", "blocks", "split", "sizes", "settings", " #1"]


def _layer(x: Annotated[tw.Tensor, "t k"], w: Annotated[tw.Tensor, "k n"]):
    return tw.relu(x @ w)


def _norm(x: Annotated[tw.Tensor, "t k"], w: Annotated[tw.Tensor, "k n"]):
    return x * tw.rsqrt((x * x).sum(axis=1, keepdims=True)), w.sum()


class Reader:
    REFUSALS = (RuntimeWarning,)

    def __init__(self, directory):
        records.directory().mkdir(parents=True, exist_ok=True)
        self.seeds = []
        for function, rows, columns in (_layer, 40, 96), (_norm, 4, 8192):
            arguments = np.ones((rows, columns), np.float32), np.ones((columns, 80), np.float32)
            kernel = tw.jit(function, dynamic="t")
            bound = kernel._prepare(*arguments)
            record = records.Record("fuzzed", bound.program)
            for proposal in bound.propose({})[:24]:
                record.add(records.Entry({"t": rows}, 2, 2e-5, 1e-5, {proposal.key: proposal.setting}))
                self.seeds.append((kernel, arguments, record, json.loads(record.path.read_bytes())))

    def make(self, rng):
        *call, content = rng.choice(self.seeds)
        if rng.random() < 0.5:
            return *call, mutations.of_json(rng, content, _WORDS)
        (entry,) = content["entries"]
        settings = {key: mutations.of_value(rng, x, _WORDS) for key, x in entry["settings"].items()}
        return *call, json.dumps(content | {"entries": [entry | {"settings": settings}]}).encode()

    def read(self, made):
        kernel, arguments, record, data = made
        record.path.write_bytes(data)
        bound = kernel._prepare(*arguments)
        with warnings.catch_warnings(action="error"):
            records.use_record("fuzzed", bound.program)
        if bound.plan().tuned:
            kernel.source(*arguments)
        record.add(records.Entry({"t": 4000}, 2, 1.0, 1.0, {}))  # as tuning at other sizes would
