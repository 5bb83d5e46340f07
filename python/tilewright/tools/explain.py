"""`kernel.explain`: what the compiler makes of a kernel."""

from os import PathLike
from typing import Any, Self

from tilewright import _core
from tilewright.tools import lines, output, page, plan_text


class Explanation(str):
    """The report, as a string: what is fused and why not more, the tiles, and the work of one call."""

    _kernel: page.Kernel

    @classmethod
    def _of(cls, prepared: _core.PreparedCall) -> Self:
        plan = prepared.plan()
        report = list(plan_text.describe(plan, prepared.estimate(plan), prepared.sizes))
        explanation = cls(lines.join(report))
        explanation._kernel = page.Kernel(plan, report)
        return explanation

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """A copy is the text alone, since the plan belongs to this process."""
        return str, (str(self),)

    def write_html(self, path: str | PathLike[str]) -> None:
        """Write one page with the source, both levels of IR, the task graph and the C++, linked by line."""
        output.write(path, page.KIND, [page.render([self._kernel])])


def explain(kernel: _core.Kernel, /, *args: Any, **kwargs: Any) -> Explanation:
    return Explanation._of(kernel._prepare(*args, **kwargs))
