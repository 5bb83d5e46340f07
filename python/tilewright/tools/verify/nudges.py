"""How far the kernel's own rounding may, in effect, have moved each of its inputs."""

import re

from tilewright.language.dtypes import DType, bfloat16, float16, float32
from tilewright.tools.verify.call import is_float
from tilewright.tools.verify.example import Example
from tilewright.tools.verify.precision import TOLERANCES

_FEW_ROUNDINGS, _MANY_ROUNDINGS = 2**-21, TOLERANCES[float32] / 2
# A sum gathers roundings. A choice may be reached through a flat function, which a small nudge hardly moves.
_SUM_OR_CHOICE = re.compile(
    r" (reduce|contract|exp_contract|scan|top_k|sort|loop) "
    r"|\b(less|less_equal|floor|ceil|round|floor_divide|remainder)\(|convert<(u?int|float8)"
)
_THRESHOLD = re.compile(r"\b(less|less_equal|equal|not_equal|floor|ceil|round)\(|convert<u?int")
_ORDERING = re.compile(r" (top_k|sort) ")
# Any other function or primitive may round. Widening to float32 does, if the kernel has a wider type.
_EXACT = {"neg", "abs", "where", "minimum", "maximum", "convert<float32>", "convert<float64>"}
_OPERATION = re.compile(r"[\w<>]+(?=\()|\b(?:reduce (?:add|mul)|contract|exp_contract|scan)\b")


def steps(example: Example, reference_is_wide: bool, tolerance: float) -> dict[str, float]:
    """For each float input, as a fraction of its values."""
    ir = example.tensor_ir
    types = {name: x.dtype for name, x in example.call.tensors.items() if is_float(x.dtype)}
    steps = dict.fromkeys(types, _MANY_ROUNDINGS if _SUM_OR_CHOICE.search(ir) else _FEW_ROUNDINGS)
    for narrow in (float16, bfloat16):
        if _computes_on_rounded(ir, narrow) or (not reference_is_wide and narrow in types.values()):
            # Inputs of that type stand for the values that are rounded to it. A wider input, such as a table
            # of frequencies, keeps its precision unless it is rounded itself.
            coarse = [name for name in types if types[name] == narrow or f"convert<{narrow}>(%{name}[" in ir]
            steps |= dict.fromkeys(coarse or types, TOLERANCES[narrow] / 2)
    return {name: min(step, tolerance / 2) for name, step in steps.items()}


def thresholds_are_exact(example: Example) -> bool:
    """Whether the kernel compares or truncates, and only values that it has not rounded.

    A tie is then the same tie to the reference. Not so in a sort: references order ties as they please.
    """
    ir = example.tensor_ir
    if _ORDERING.search(ir) or not _THRESHOLD.search(ir):
        return False
    exact = _EXACT - {"convert<float32>"} if "float64" in ir else _EXACT
    rounded: set[str] = set()
    while True:  # an iteration of a loop may read what the last one wrote
        known = len(rounded)
        for line in ir.splitlines()[1:]:
            made, *read = re.findall(r"%\w+", line) or [""]
            operations = {name for name in _OPERATION.findall(line) if not _THRESHOLD.search(f"{name}(")}
            if made and (operations - exact or rounded.intersection(read)):
                if _THRESHOLD.search(line):
                    return False
                rounded.add(made)
        if len(rounded) == known:
            return True


def _computes_on_rounded(ir: str, narrow: DType) -> bool:
    """As opposed to rounding only what it stores, which nothing can amplify."""
    rounded: set[str] = set()
    for line in ir.splitlines() * (
        2 if " loop " in ir else 1
    ):  # an iteration may read what the last one wrote
        made, *read = re.findall(r"%\w+", line) or [""]
        if f"convert<{narrow}>" in line or rounded.intersection(read):
            if set(re.findall(r"(?:: |<)(\w+)[\[>]", line)) - {narrow.name}:
                return True
            rounded.add(made)
    return False
