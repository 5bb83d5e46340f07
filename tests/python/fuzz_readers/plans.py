"""What a model submits as a specification, an architecture or a design; and a stored `state.json`.

The gates run in this process, where a worker would make any exception a refusal. No submitted source runs.
"""

import contextlib
import json
import re
from pathlib import Path
from unittest import mock

import numpy as np
from pydantic import ValidationError

from agent import samples
from tilewright.agent import stages
from tilewright.agent.artefacts import Architecture, Design
from tilewright.agent.errors import AgentError, Refused
from tilewright.agent.jobs import design, plan
from tilewright.agent.specification import Specification
from tilewright.agent.state import Stage, State

from . import mutations


def _integers(name, shape, **domain):
    return {"kind": "tensor", "name": name, "dtype": "int32", "shape": shape, "domain": domain}


_GATHER = samples.SHIFT | {
    "sizes": samples.SHIFT["sizes"] | {"k": {"value": 4}},
    "requires": ["k <= d"],
    "inputs": [
        samples.SHIFT["inputs"][0] | {"domain": {"kind": "unit"}, "written": True},
        _integers("ids", ["t", "k"], kind="integers", high="d - 1", distinct="in each row", padding=0.1),
        _integers("starts", ["k + 1"], kind="offsets", total="t"),
        _integers("keep", ["d"], kind="mask", true_share=0.5) | {"dtype": "bool"},
        {"kind": "int", "name": "n", "low": 0, "high": "min(t, k)"},
        {"kind": "float", "name": "scale", "low": 0.5, "high": 2.0},
    ],
}
_SEEDS = [(Stage.PLAN, x) for x in (samples.SHIFT, samples.QUANT, _GATHER, _GATHER)]
_SEEDS += [(Stage.ARCHITECTURE, samples.ARCHITECTURE), (Stage.DESIGN, samples.TWO_MODULES)]
_WORDS = [
    "t",
    "d",
    "k",
    "x",
    "y",
    "min",
    "max",
    "seed",
    "rng",
    "np",
    "int",
    "(",
    ")",
    "-",
    " * t",
    " // 0",
    ",",
]
_WORDS += [
    " % d",
    " < d",
    " and ",
    "min(t, d)",
    "max(t, d)",
    "t - 41",
    "d // (t - 1)",
    "bool",
    "uint8",
    "int64",
]
_WORDS += ["bfloat16", "everywhere", "normal", "uniform", "unit", "offsets", "ascending", "minimum", "writes"]
_WORDS += ["1" + "*1" * 90, "-" * 190, "(" * 99 + "t" + ")" * 99]


class _Gates:
    """In place of the sandbox."""

    def __init__(self, state):
        self.state = state

    def run(self, job, seconds):
        state = State.model_validate(json.loads(json.dumps(self.state.model_dump(mode="json"))))
        if job == "design.gate":
            try:
                return design._check_wiring(state.spec, state.design)
            except ValueError as error:  # of an expression, which it names
                raise Refused(str(error)) from None
        with (
            mock.patch.object(plan, "_MOST_ELEMENTS", 1 << 14),
            np.errstate(all="ignore"),
        ):  # few are quick to draw
            return plan.gate(state)


class Reader:
    REFUSALS = (Refused, AgentError, ValidationError)

    def __init__(self, directory):
        self.directory = directory
        stored = Path(samples.__file__).with_name("stored") / "version1"
        self.seeds = [*_SEEDS, (None, json.loads((stored / "state.json").read_bytes()))]

    def make(self, rng):
        stage, content = rng.choice(self.seeds)
        if stage == Stage.PLAN and rng.random() < 0.2:  # a size or a tensor is renamed throughout
            old, new = rng.choice("tdkxy"), rng.choice(_WORDS[:11])
            content = json.loads(re.sub(rf"\b{old}\b", new, json.dumps(content)))
            if rng.random() < 0.5:
                return stage, json.dumps(content).encode()
        return stage, mutations.of_json(rng, content, _WORDS)

    def read(self, made):
        stage, data = made
        if stage is None:
            (self.directory / "state.json").write_bytes(data)
            State.read(self.directory / "state.json").text()
            return
        kind = {Stage.PLAN: Specification, Stage.ARCHITECTURE: Architecture, Stage.DESIGN: Design}[stage]
        pending = kind.model_validate_json(data).model_dump(mode="json")
        state = State(specification=None if stage == Stage.PLAN else samples.QUANT)
        try:
            artefact = kind.model_validate(pending)
        except ValidationError as error:
            raise AssertionError(f"what was accepted cannot be read again: {error}") from None
        with contextlib.chdir(self.directory):
            stages.STAGES[stage].gate(state, artefact, _Gates(state))
