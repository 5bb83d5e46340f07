"""Our threads in an engine's process."""

import tilewright as tw
from tilewright.tools import units


def keep_threads() -> None:
    """Our count follows PyTorch's until it is set, and an engine may cut that to one once it has started."""
    tw.set_num_threads(tw.get_num_threads())


def report() -> str:
    return f"Tilewright's kernels are ready, and run on {units.count(tw.get_num_threads(), 'thread')}."
