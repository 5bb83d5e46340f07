"""The table and the chart must show what was measured, losses included."""

import dataclasses

import pytest

from tilewright.bench import chart
from tilewright.bench.cases import Case
from tilewright.bench.measure import Peer, Result
from tilewright.bench.report import Report
from tilewright.bench.workloads import dense
from tilewright.bench.workloads.workload import COMPILED, EAGER

RESULTS = {
    "win": Result(1e-3, 0, "memory", 0.9, peers={EAGER: Peer(8e-3, 8, "widened"), COMPILED: Peer(3e-3, 3)}),
    "loss": Result(2, 0, "float32", 0.25, peers={EAGER: Peer(1, 0.5)}, baselines={"chunked": Peer(4, 2)}),
    "alone": Result(0.5, 0, extra_bytes=3_000_000),
}
REPORT = Report(
    "A CPU", "2.0", {"update": 2e10}, {Case(name, "small", dense.tiny): r for name, r in RESULTS.items()}
)


def test_markdown_has_the_machine_and_a_full_row_for_each_case():
    assert REPORT.markdown().splitlines() == [
        "A CPU, PyTorch 2.0. Limits: update 20.0 GB/s.",
        "",
        "| Case | Input | Tilewright | Of limit | PyTorch eager | torch.compile | Baseline |",
        "| --- | --- | ---: | ---: | ---: | ---: | ---: |",
        "| `win` | small | 1.00 ms | 90% memory | widened: 8.00 ms (8.00x) | 3.00 ms (3.00x) |  |",
        "| `loss` | small | 2.00 s | 25% float32 | 1.00 s (0.50x) |  | chunked: 4.00 s (2.00x) |",
        "| `alone` | small | 500 ms | +3.0 MB |  |  |  |",
        "",
        "Every result was checked against float64. In brackets: our speed-up.",
    ]


def test_markdown_says_if_the_peers_had_no_allocator_that_reuses_memory():
    report = dataclasses.replace(REPORT, peers_take_fresh_pages=True)
    assert report.markdown().startswith("A CPU, PyTorch 2.0, whose times include page faults. Limits")


def test_the_chart_has_each_share_and_the_speedup_over_the_best_peer():
    pytest.importorskip("matplotlib")
    shares, speedups = chart.figure(REPORT).axes

    def bars(axes):
        return {round(bar.get_center()[1]): bar.get_x() + bar.get_width() for (bar,) in axes.containers}

    assert [label.get_text() for label in shares.get_yticklabels()] == list(RESULTS)
    assert (bars(shares), bars(speedups)) == ({0: 0.9, 1: 0.25}, {0: 3, 1: 0.5})
    assert speedups.get_xscale() == "log"
    assert speedups.get_xlim()[0] < 0.5
