"""All that a run knows: the contents of state.json. The other files of a workspace follow from it.

docs/agent-workspace.md describes the format. Every later release must read each version of it.
"""

import hashlib
import json
from enum import StrEnum
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from tilewright.agent.artefacts import Architecture, Design, Source
from tilewright.agent.specification import Model, Specification
from tilewright.agent.store import Stored

LONGEST_REQUEST = 20_000


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Stage(StrEnum):
    PLAN = "plan"
    ALGORITHM = "algorithm"
    ARCHITECTURE = "architecture"
    DESIGN = "design"
    CONSTRUCTION = "construction"
    VERIFICATION = "verification"
    OPTIMISATION = "optimisation"

    @property
    def number(self) -> int:
        return list(Stage).index(self) + 1

    @property
    def heading(self) -> str:
        return f"stage {self.number} ({self})"


class Limits(Model):
    attempts: int = Field(default=5, ge=1)  # at one artefact
    roll_backs: int = Field(default=2, ge=0)  # to an earlier stage
    rewrites: int = Field(default=3, ge=0)  # whether they are kept or rolled back
    max_seconds: float = Field(default=3600, gt=0)
    max_tokens: int = Field(default=1_000_000, ge=1)
    tune_seconds: float = Field(default=30, gt=0)


class Transcript(Model):
    """What capturing a PyTorch function gave."""

    specification: Specification
    architecture: Architecture
    reference: str
    siblings: dict[str, str]  # the modules that the reference imports from its own directory, by path
    kernel: str
    inputs: dict[str, int]  # the parameters of example_inputs(), with their defaults


class Given(Model):
    """The user's own reference."""

    path: str
    name: str
    tolerance: float | None = Field(default=None, gt=0, lt=0.5)
    transcript: Transcript | None = None


class Hashes(Model):
    specification: str
    reference: str
    kernel: str = ""


class Mutants(Model):
    faults: int  # wrong results, all of which were noticed
    killed: list[str]
    survived: list[str]
    discarded: int  # for not compiling, or for being the same program


class Verdict(Model):
    """That a kernel passed. It says nothing about files with other hashes."""

    hashes: Hashes
    program: str  # the fingerprint of the traced kernel
    seed: int
    report: str
    drawn: list[dict[str, int]]  # the sizes, drawn after submission, at which it passed too
    mutants: Mutants


class Measurement(Model):
    machine: str
    seconds: float
    least_seconds: float | None  # for the architecture's FLOPs and bytes, at the machine's measured rates
    explanation: str
    profile: str


class Tuning(Model):
    records: dict[str, str]  # by file name; none if the tuned schedule was rolled back
    default_seconds: float
    tuned_seconds: float
    candidates: int


class Entry(Model):
    """One event, in the memory that the roles share."""

    stage: Stage
    role: str
    module: str = ""
    passed: bool
    finding: str  # the gate's
    notes: str = ""  # the role's
    artefact: dict[str, Any] | None = None  # if it was refused


class State(Stored):
    FORMAT: ClassVar = "tilewright agent workspace"
    VERSION: ClassVar = 1

    request: str = ""
    given: Given | None = None
    authors: list[str] = Field(default_factory=list)
    limits: Limits = Limits()

    seconds: float = 0
    tokens: int = 0
    attempts: int = 0  # that have failed, at the present artefact
    roll_backs: int = 0
    rewrites: int = 0
    failure: str = ""
    pending: dict[str, Any] | None = None  # submitted, and not yet through its gate

    specification: Specification | None = None
    reference: Source | None = None
    frozen: Hashes | None = None
    architecture: Architecture | None = None
    design: Design | None = None
    modules: dict[str, Source] = Field(default_factory=dict)
    kernel: Source | None = None
    verdict: Verdict | None = None
    measurement: Measurement | None = None
    rewritten: bool = False
    tuning: Tuning | None = None
    exported: bool = False

    journal: list[Entry] = Field(default_factory=list)
    files: dict[str, list[str]] = Field(
        default_factory=dict
    )  # the hashes that each file may have if nobody has edited it

    @property
    def spec(self) -> Specification:
        assert self.specification
        return self.specification

    @property
    def siblings(self) -> dict[str, str]:
        return self.given.transcript.siblings if self.given and self.given.transcript else {}

    def hashes(self, kernel: str = "") -> Hashes:
        assert self.reference
        # Without defaults, so that a later release can add a field.
        specification = json.dumps(self.spec.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        imported = json.dumps(self.siblings, sort_keys=True) if self.siblings else ""
        return Hashes(
            specification=digest(specification),
            reference=digest(self.reference.source + imported),
            kernel=kernel and digest(kernel),
        )

    def adopt(self, kernel: Source, verdict: Verdict) -> None:
        """Whatever was known of the last kernel goes with it."""
        self.kernel, self.verdict = kernel, verdict
        self.measurement, self.tuning, self.exported = None, None, False

    @property
    def is_verified(self) -> bool:
        return bool(self.kernel and self.verdict and self.verdict.hashes == self.hashes(self.kernel.source))

    @property
    def stage(self) -> Stage:
        """The first that is not complete, or the last."""
        modules = self.design.modules if self.design else []
        complete = {
            Stage.PLAN: self.specification,
            Stage.ALGORITHM: self.reference,
            Stage.ARCHITECTURE: self.architecture,
            Stage.DESIGN: self.design,
            Stage.CONSTRUCTION: all(module.name in self.modules for module in modules),
            Stage.VERIFICATION: self.is_verified,
        }
        return next((stage for stage, done in complete.items() if not done), Stage.OPTIMISATION)

    @property
    def module(self) -> str:
        """The one that is under construction, if any."""
        modules = self.design.modules if self.design else []
        return next((module.name for module in modules if module.name not in self.modules), "")

    @model_validator(mode="after")
    def _check_frozen(self) -> Self:
        is_frozen = self.frozen or self.reference or self.kernel
        if is_frozen and not (self.specification and self.reference and self.frozen == self.hashes()):
            raise ValueError("its specification or its reference has been changed since they were frozen")
        return self
