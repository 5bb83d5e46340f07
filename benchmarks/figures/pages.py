"""The marked blocks of the manual, and the Markdown that goes in them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

_BLOCK = re.compile(r"^(<!-- figures: ([\w-]+) -->\n).*?(?=^<!-- end -->$)", re.DOTALL | re.MULTILINE)


def blocks(docs: Path) -> dict[str, Path]:
    """The page of each block."""
    pages = sorted(docs.glob("*.md"))
    return {match[2]: page for page in pages for match in _BLOCK.finditer(page.read_text(encoding="utf-8"))}


def fill(page: Path, name: str, text: str) -> None:
    def filled(match: re.Match[str]) -> str:
        return f"{match[1]}\n{text.strip()}\n\n" if match[2] == name else match[0]

    page.write_text(_BLOCK.sub(filled, page.read_text(encoding="utf-8")), encoding="utf-8")


def cells(text: str) -> list[list[str]]:
    """Of each row of a table, its head and its rule included."""
    rows = (line for line in text.splitlines() if line.startswith("|"))
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]


def table(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def stacked(texts: Sequence[str]) -> str:
    """The rows of several tables that have one head, without the columns that are empty."""
    head, rule, *_ = cells(texts[0])
    rows = [row for text in texts for row in cells(text)[2:]]
    used = [i for i in range(len(head)) if any(row[i] for row in rows)]
    return table([[row[i] for i in used] for row in (head, rule, *rows)])


def beside(text: str, other: str, headings: Mapping[str, str]) -> str:
    """A table, and under new headings some columns of another that has the same rows."""
    ours, theirs = cells(text), cells(other)
    if [row[0] for row in ours] != [row[0] for row in theirs]:
        raise ValueError("the two tables have different rows")
    picked = [theirs[0].index(heading) for heading in headings]
    added = [list(headings.values()), *([row[i] for i in picked] for row in theirs[1:])]
    return table([row + more for row, more in zip(ours, added, strict=True)])


def prose(text: str) -> str:
    """What is not in a table."""
    return "\n".join(line for line in text.splitlines() if line and not line.startswith("|"))
