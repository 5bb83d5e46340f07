"""A benchmark run as one picture. Only this file uses matplotlib, which is optional."""

import importlib.util
import io
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.bench.errors import BenchError
from tilewright.bench.measure import Result
from tilewright.bench.report import Report
from tilewright.tools import output, units

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BLUE, _GREEN, _RED, _GREY = "#4477aa", "#228866", "#cc3311", "#555555"


def _png_chunk(kind: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)


_PNG_END = _png_chunk(b"IEND", b"")
SVG = output.Kind(
    "a chart",
    start=rb"<\?xml .*Matplotlib",
    seal=lambda digest: f"<!-- {output.SEAL}: {digest} -->\n".encode(),
    unsealed=rb".*<!-- Share of the machine's limit -->.*</svg>\n",
)
_KINDS = {
    ".svg": SVG,
    ".png": output.Kind(
        "a chart",
        start=rb"\x89PNG",
        seal=lambda digest: _png_chunk(b"tEXt", f"{output.SEAL}\0{digest}".encode()) + _PNG_END,
    ),
    ".pdf": output.Kind(
        "a chart", start=rb"%PDF", seal=lambda digest: f"%{output.SEAL}: {digest}\n".encode()
    ),
}


def kind(file: Path) -> output.Kind:
    """Fails if `draw` could not draw in this format."""
    if file.suffix.lower() not in _KINDS:
        raise BenchError(f"cannot draw {file}: a chart's name must end in one of {', '.join(_KINDS)}")
    if importlib.util.find_spec("matplotlib") is None:
        raise BenchError("--chart needs matplotlib, which is not installed: `pip install matplotlib`")
    return _KINDS[file.suffix.lower()]


def draw(report: Report, file: Path) -> None:
    import matplotlib

    picture = io.BytesIO()
    with matplotlib.rc_context({"font.size": 9, "svg.hashsalt": "tilewright"}):
        figure(report).savefig(picture, format=file.suffix[1:].lower(), dpi=120)
    output.write(file, kind(file), [picture.getvalue().removesuffix(_PNG_END)])


def figure(report: Report) -> "Figure":
    from matplotlib.figure import Figure

    results = list(report.results.values())
    picture = Figure(figsize=(10, 1.3 + 0.21 * len(results)), layout="constrained")
    picture.suptitle(report.describe_setup(), color=_GREY)
    left, right = picture.subplots(1, 2, sharey=True)
    _shares(left, results)
    _speedups(right, results)
    left.set_yticks(range(len(results)), [case.name for case in report.results])
    left.set_ylim(len(results) - 0.5, -0.5)
    for axes in (left, right):
        for row in range(0, len(results), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", linewidth=0, zorder=0)
        axes.spines[["left", "right", "top"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
    return picture


def _shares(axes: "Axes", results: Sequence[Result]) -> None:
    axes.set_title("Share of the machine's limit")
    shares = {row: r.share_of_limit for row, r in enumerate(results) if r.share_of_limit is not None}
    for row, share in shares.items():
        _bar(axes, row, 0, share, _BLUE, f"{share:.0%} {results[row].resource}")
    for row, result in enumerate(results):
        if result.extra_bytes is not None:
            axes.text(
                0.01, row, f"needs {result.extra_bytes / 1e6:.1f} MB of workspace", color=_GREY, va="center"
            )
    axes.axvline(1, color=_GREY, linewidth=0.8, linestyle=":")
    axes.set_xlim(0, 1.3 * max([1, *shares.values()]))
    axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "25%", "50%", "75%", "100%"])


def _speedups(axes: "Axes", results: Sequence[Result]) -> None:
    axes.set_title("Speed-up over the best of PyTorch, eager or compiled")
    speedups = {row: min(p.speedup for p in r.peers.values()) for row, r in enumerate(results) if r.peers}
    for row, speedup in speedups.items():
        _bar(axes, row, 1, speedup, _GREEN if speedup >= 1 else _RED, units.speedup(speedup))
    axes.axvline(1, color=_GREY, linewidth=0.8)
    low, high = min([0.8, *speedups.values()]), max([4, *speedups.values()])
    margin = (high / low) ** 0.16  # for the labels
    axes.set_xscale("log")
    axes.set_xlim(low / margin, high * margin)
    steps = (1, 2, 5) if high / low < 500 else (1,)
    ticks = [step * 10.0**power for power in range(-6, 7) for step in steps]
    ticks = [tick for tick in ticks if low / margin <= tick <= high * margin]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()


def _bar(axes: "Axes", row: int, start: float, end: float, color: str, label: str) -> None:
    bars = axes.barh(row, end - start, height=0.7, left=start, color=color)
    axes.bar_label(bars, [label], padding=3)
