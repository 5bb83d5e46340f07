"""Shape annotations, as objects and as source, with `dynamic=`. The kernel is made and interpreted."""

import re
import warnings
from typing import Annotated

import numpy as np

import tilewright as tw

from . import mutations

_SHAPES = [("t d", "d"), ("... d", "3"), ("t ...", "..."), ("2 3", "... d"), ("t 3", "n")]
_WORDS = ["...", " ... ", " t ", " d ", " 0 ", "03", " 1 ", "-1", "*", ",", "\t", "if", "_", "\xe9", "\u2026"]
_WORDS += [" " + str(n) + " " for n in (2**31, 2**63 - 1, 2**63, 2**64)]
_SOURCES = ["Annotated[Tensor, {!r}]", "Annotated[Tensor, {!r}] | None", "list[Annotated[Tensor, {!r}]]"]
_TOKENS = ["[", "]", ",", "'", " | ", "None", "Tensor", "Int", "list[", "tuple[", "...", "Loop", " | Tensor"]


class Reader:
    REFUSALS = (tw.CompileError, ValueError)

    def __init__(self, directory):
        self.arguments = np.ones((2, 3), np.float32), np.ones(3, np.float32)

    def make(self, rng):
        texts = [*rng.choice(_SHAPES), rng.choice(["", "", "t", "t d", "..."])]
        is_inlined = rng.random() < 0.3
        at = rng.choice([0, 0, 1, 1, 2])
        if rng.random() < 0.25:
            source = rng.choice([*_SOURCES, "Loop"]).format(texts[0])
            return (
                mutations.of_text(rng, source, _TOKENS),
                Annotated[tw.Tensor, texts[1]],
                texts[2],
                is_inlined,
            )
        if rng.random() < 0.2:
            texts[at] = mutations.of_bytes(rng, texts[at].encode()).decode(errors="surrogateescape")
        else:
            texts[at] = mutations.of_text(rng, texts[at], _WORDS)
        return Annotated[tw.Tensor, texts[0]], Annotated[tw.Tensor, texts[1]], texts[2], is_inlined

    def read(self, made):
        scope = {"Annotated": Annotated, "Tensor": tw.Tensor, "Int": tw.Int, "Loop": "Loop"}
        function = type(_add)(_add.__code__, scope)
        function.__annotations__ = {"x": made[0], "y": made[1]}
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            kernel = tw.jit(function, dynamic=made[2])
        if made[3]:  # a call from another kernel checks the shapes in its own way
            kernel = _calling(kernel)
        try:
            result = kernel.interpret(*self.arguments)
        except TypeError as error:  # as for an array where the annotation says list
            if not re.search("argument '[xy]'", str(error)):
                raise
            raise ValueError(error) from None
        assert np.array_equal(result, np.full((2, 3), 2))


def _add(x, y):
    return x + y


def _calling(kernel):
    return tw.jit(lambda x, y: kernel(x, y))
