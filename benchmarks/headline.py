"""Draws the README's chart from the tables in docs/performance.md. It measures nothing."""

import re
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
OPERATORS = {
    "indexer-decode": "Lightning Indexer, 1 query",
    "sparse-attention-64": "Sparse attention, 64 queries",
    "attention-causal": "Causal attention, 4,096 tokens",
    "kda-decode": "KDA step, batch of 8",
    "moe-1": "Mixture of experts, 1 token",
    "linear-bfloat16": "Linear, 1 token",
    "matmul-bfloat16": "Matmul, bfloat16",
    "matmul-float32": "Matmul, float32",
}


def rows(page: str, section: str) -> list[list[str]]:
    """The cells of the section's table, without its head."""
    text = page.partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    lines = [line for line in text.splitlines() if line.startswith("|")][2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def ratios(text: str) -> list[float]:
    return [float(ratio) for ratio in re.findall(r"([\d.]+)x", text)]


def over_pytorch(page: str) -> dict[str, float]:
    peers = {row[0].strip("`"): " ".join(row[4:6]) for row in rows(page, "Results")}
    return {title: min(ratios(peers[name])) for name, title in OPERATORS.items()}


def over_llama(page: str) -> dict[str, float]:
    found, model = {}, ""
    for section, suffix in ("Models", ", bfloat16"), ("GGUF files", ""):
        for name, case, _, _, ratio, *_ in rows(page, section):
            model = name + suffix if name else model
            model = re.sub(r"(?i)-instruct-?(?=Q|,)", lambda x: ", " * x[0].endswith("-"), model)
            if ratio and re.search("(?i)(SmolLM2|Granite).*(bfloat16|Q4_K_M)", model):
                found[f"{model}: {case.split()[0].lower()}"] = ratios(ratio)[0]
    return found


def draw(axes: Axes, title: str, speeds: dict[str, float]) -> None:
    colours = ["#228866" if speed >= 1 else "#cc3311" for speed in speeds.values()]
    bars = axes.barh(list(speeds), list(speeds.values()), height=0.7, color=colours)
    axes.bar_label(bars, fmt="%.2f\N{MULTIPLICATION SIGN}", padding=3)
    axes.axvline(1, color="#555555", linewidth=0.8)
    axes.set(title=title, xticks=[], xlim=(0, 1.2 * max(speeds.values())))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def main() -> None:
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    with matplotlib.rc_context({"font.size": 9, "svg.hashsalt": "tilewright"}):
        figure = Figure(figsize=(10, 2.9), layout="constrained")
        ((processor, threads),) = re.findall(r"^(.*), target \w+, (\d+ threads?), .*Limits:", page, re.M)
        figure.suptitle(f"{processor}, {threads}. The line is the peer's speed.", color="#555555")
        left, right = figure.subplots(1, 2)
        draw(left, "Over the best of PyTorch", over_pytorch(page))
        draw(right, "Over ik_llama.cpp", over_llama(page))
        figure.savefig(DOCS / "headline.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
