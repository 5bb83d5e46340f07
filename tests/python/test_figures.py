"""The command that takes the manual's figures again. No benchmark runs here."""

import datetime
import sys

import pytest

from benchmarks.figures import __main__ as command
from benchmarks.figures import bench, jobs, pages
from tilewright.tools import machine

HEAD = "| Case | Time | Peer |\n|---|--:|--:|\n"


def test_each_marked_block_of_the_manual_has_a_job():
    assert pages.blocks(bench.ROOT / "docs").keys() == jobs.JOBS.keys()


def test_tables_are_stacked_without_their_empty_columns():
    stacked = pages.stacked([f"a note\n{HEAD}| a | 1 |  |\n", f"{HEAD}| b | 2 |  |\n"])
    assert stacked == "| Case | Time |\n| --- | --: |\n| a | 1 |\n| b | 2 |"


def test_a_column_is_added_only_from_a_table_of_the_same_rows():
    first, second = f"{HEAD}| a | 1 | 2 |", f"{HEAD}| a | 3 | 4 |"
    head, _, row = pages.cells(pages.beside(first, second, {"Time": "Again"}))
    assert (head, row) == (["Case", "Time", "Peer", "Again"], ["a", "1", "2", "3"])
    with pytest.raises(ValueError, match="different rows"):
        pages.beside(first, f"{HEAD}| b | 3 | 4 |", {"Time": "Again"})


def test_a_failed_block_is_kept_and_named_and_the_others_are_written(tmp_path, monkeypatch):
    def page(**texts):
        marked = (f"<!-- figures: {name} -->\n{text}<!-- end -->\n" for name, text in texts.items())
        return "Some text.\n" + "More text.\n".join(marked)

    for folder in "docs", "benchmarks":
        (tmp_path / folder).mkdir()
    (tmp_path / "benchmarks/headline.py").touch()
    (tmp_path / "docs/a.md").write_text(page(dies="old\n", lacks="old\n", works="old\n"))
    named = {
        "dies": lambda given: given.python("-c", "print('half'); exit(3)"),
        "lacks": jobs.JOBS["perplexity"],
        "works": lambda given: given.python("-c", f"print({machine.processor()!r} + ', more', '\\n\\\\1')"),
    }
    monkeypatch.setattr(command, "JOBS", named)
    for module in command, bench:
        monkeypatch.setattr(module, "ROOT", tmp_path)
    monkeypatch.setattr(sys, "argv", ["figures", "--processor", "A chip"])
    with pytest.raises(SystemExit, match=r"dies was left .* status 3\.\nlacks was left .*--text"):
        command.main()
    new = f"\nA chip, more. Taken on {datetime.date.today()}.\n\n\\1\n\n"
    assert (tmp_path / "docs/a.md").read_text() == page(dies="old\n", lacks="old\n", works=new)
