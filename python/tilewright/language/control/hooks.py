"""The names that rewritten code uses."""

from tilewright.language.control.branches import assert_, both, either, negation, select, truth
from tilewright.language.control.callees import callee
from tilewright.language.control.frames import Frame
from tilewright.language.control.loops import for_, while_
from tilewright.language.control.ranges import backwards
from tilewright.language.control.regions import catching, check_effects
from tilewright.language.rewriting.statements import Site

__all__ = [
    "Frame",
    "Site",
    "assert_",
    "backwards",
    "both",
    "callee",
    "catching",
    "check_effects",
    "either",
    "for_",
    "negation",
    "select",
    "truth",
    "while_",
]
