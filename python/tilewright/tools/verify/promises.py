"""What only the checking interpreter finds: overlapping `tw.parallel` iterations, and reads of `tw.empty`."""

import os

from tilewright import _core, forks
from tilewright.tools.verify.call import Call
from tilewright.tools.verify.example import Example

PATIENCE = 20  # seconds for one run of the interpreter


def broken(example: Example, call: Call) -> str:
    """The interpreter's complaint, if it has one. Raises Died."""

    def refusal(checked: str) -> str:
        os.environ["TILEWRIGHT_CHECK"] = checked  # in the child only
        copies = call.replacing({name: x.copy() for name, x in call.tensors.items()})
        try:
            with forks.time_limit(PATIENCE):
                copies.pass_to(_core.Kernel(example.kernel._tracer).interpret)
        except (ValueError, IndexError, MemoryError) as error:
            return str(error)
        return ""

    (complaint,) = forks.stream(lambda: [found if (found := refusal("1")) and not refusal("0") else ""])
    return complaint


def trouble(death: forks.Died) -> str:
    return "is too slow at these sizes" if death.timed_out else f"died ({death})"
