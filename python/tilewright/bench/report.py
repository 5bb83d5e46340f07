"""The results of a benchmark run: as a table for the terminal, as Markdown and as JSON."""

import json
from dataclasses import asdict, dataclass, field
from importlib.metadata import version

from rich import box
from rich.table import Table

import tilewright as tw
from tilewright import _core
from tilewright.bench.cases import Case
from tilewright.bench.measure import OURS, Peer, Result
from tilewright.bench.workloads.workload import COMPILED, EAGER
from tilewright.tools import output, units
from tilewright.tools.machine import Resource

# Its seal is its last field, and so takes the place of the closing brace.
JSON = output.Kind(
    "a benchmark's JSON",
    start=rb'\{\n  "machine": .*\n  "target": .*\n  "versions": \{\n    "tilewright": ',
    seal=lambda digest: f',\n  "{output.SEAL}": "{digest}"\n}}\n'.encode(),
    unsealed=rb".*\]\n\}\n",
)
MARKDOWN = output.Kind(
    "a benchmark's table",
    start=rb"[^\n]*\. Limits: [^\n]*\n\n\| Case \| Input \| Tilewright \|",
    seal=lambda digest: f"\n<!-- {output.SEAL}: {digest} -->\n".encode(),
    unsealed=rb"[^\n]*\n\n(\|[^\n]*\n)*\nEvery result was checked[^\n]*(float64|speed-up)\.\n",
)


@dataclass(frozen=True)
class Report:
    machine: str
    torch_version: str | None
    limits: dict[Resource, float]
    results: dict[Case, Result] = field(default_factory=dict)
    peers_take_fresh_pages: bool = False

    def describe_setup(self) -> str:
        peer = f", PyTorch {self.torch_version}" if self.torch_version else ""
        return self.machine + peer + ", whose times include page faults" * self.peers_take_fresh_pages

    def describe_limits(self) -> str:
        rates = (f"{name} {units.rate(rate, name)}" for name, rate in self.limits.items())
        return f"Limits: {', '.join(rates)}"

    def table(self) -> Table:
        table = Table(
            box=box.SIMPLE_HEAD,
            padding=(0, 0, 0, 1),
            pad_edge=False,
            show_edge=False,
            caption=self._caption(),
            caption_justify="left",
        )
        columns = self._columns(with_forms=False)
        table.add_column("Case", no_wrap=True)
        for heading in columns:
            table.add_column(heading, justify="right")
        for case, *cells in zip(self.results, *columns.values(), strict=True):
            table.add_row(case.name, *cells)
        return table

    def markdown(self) -> str:
        columns = self._columns(with_forms=True)
        rows = [["Case", "Input", *columns], ["---", "---", *["---:"] * len(columns)]]
        for case, *cells in zip(self.results, *columns.values(), strict=True):
            rows.append([f"`{case.name}`", case.description, *cells])
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        return f"{self.describe_setup()}. {self.describe_limits()}.\n\n{table}\n\n{self._caption()}\n"

    def json(self) -> str:
        report = {
            "machine": self.machine,
            "target": _core.target_name(),
            "threads": tw.get_num_threads(),
            "versions": {"tilewright": version("tilewright"), "torch": self.torch_version},
            "peers_take_fresh_pages": self.peers_take_fresh_pages,
            "limits_per_second": self.limits,
            "cases": [
                {"name": case.name, "description": case.description, **asdict(result)}
                for case, result in self.results.items()
            ],
        }
        return json.dumps(report, indent=2) + "\n"

    def _caption(self) -> str:
        compared = any(result.peers or result.baselines for result in self.results.values())
        return "Every result was checked against float64." + " In brackets: our speed-up." * compared

    def _columns(self, *, with_forms: bool) -> dict[str, list[str]]:
        """The figures under each heading that has any."""
        results = self.results.values()
        columns = {
            OURS: [units.duration(result.seconds) for result in results],
            "Of limit": [_use_of_machine(result) for result in results],
            **{
                peer: [_comparison(result.peers.get(peer), with_forms) for result in results]
                for peer in (EAGER, COMPILED)
            },
            "Baseline": [
                "; ".join(f"{name}: {_comparison(other)}" for name, other in result.baselines.items())
                for result in results
            ],
        }
        return {heading: cells for heading, cells in columns.items() if any(cells)}


def _use_of_machine(result: Result) -> str:
    if result.extra_bytes is not None:
        return f"+{result.extra_bytes / 1e6:.1f} MB"
    return f"{result.share_of_limit:.0%} {result.resource}" if result.resource else ""


def _comparison(peer: Peer | None, with_form: bool = False) -> str:
    if peer is None:
        return ""
    form = f"{peer.form}: " if with_form and peer.form else ""
    return f"{form}{units.duration(peer.seconds)} ({units.speedup(peer.speedup)})"
