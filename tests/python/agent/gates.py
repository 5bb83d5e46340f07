"""The gates one at a time, with workers that the tests share."""

import math

import pytest

from agent import samples
from tilewright.agent import stages
from tilewright.agent.errors import Refused
from tilewright.agent.sandbox import Sandbox
from tilewright.agent.state import State


class SharedSandbox(Sandbox):
    """A worker keeps nothing between jobs, and takes seconds to start. One has PyTorch, and one has not."""

    workers = {}  # noqa: RUF012

    def _start(self):
        has_torch = bool(self._state.given)
        if has_torch not in self.workers:
            self.workers[has_torch] = super()._start()
        return self.workers[has_torch]

    def close(self):
        pass


class Gates:
    def __init__(self):
        self.state = State()
        self.sandbox = SharedSandbox(self.state, lambda: math.inf)

    def reset(self):
        vars(self.state).update(vars(State()))
        return self

    def passes(self, *artefacts):
        """A string is source. Gives the last finding."""
        for artefact in artefacts:
            definition = stages.STAGES[self.state.stage]
            fields = {"source": artefact} if isinstance(artefact, str) else artefact
            finding = definition.gate(self.state, definition.artefact.model_validate(fields), self.sandbox)
        return finding

    def refusal(self, artefact):
        before = self.state.model_dump()
        with pytest.raises(Refused) as refusal:
            self.passes(artefact)
        assert self.state.model_dump() == before
        return str(refusal.value)

    def up_to_construction(self, specification=samples.SHIFT, reference=samples.SHIFT_REFERENCE):
        self.passes(specification, reference, samples.ARCHITECTURE, samples.ONE_MODULE)
        return self

    def up_to_verification(self, *operator):
        """The integrator may submit anything, so the module need not be built."""
        self.up_to_construction(*operator)
        self.state.modules[self.state.module] = stages.Source(source="")
        return self
