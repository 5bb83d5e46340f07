"""The manual's Python runs, page by page and in order."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

from manual import AFTER, BEFORE, PAGES, blocks

# Blocks that are only compiled: the page, some text that is in the block, and why.
NOT_RUN = [
    ("docs/cuda.md", "tw_indexer_torch", "it needs a GPU, and a library that nvcc has built"),
    ("docs/targets.md", ".cuda()", "it needs a GPU"),
    ("docs/models.md", "init_process_group", "it needs the ranks and the server that torchrun starts"),
    ("docs/new-architecture.md", "", "integrations/transformers/test_mixers.py runs the page"),
]

# These pages need generated code. The others run in the interpreter, which is quicker than compiling.
COMPILED = {"docs/explain.md", "docs/export.md", "docs/tuning.md", "docs/verify.md"}


def runnable(page):
    skipped = [mark for listed, mark, _ in NOT_RUN if listed == page]
    found = blocks(PAGES[page], "python", "py")
    return [(line, code) for line, code in found if not any(mark in code for mark in skipped)]


def script(page):
    """The blocks that run, each at its own line of the page, so that a traceback gives that line."""
    source = ""
    for line, code in runnable(page):
        source += "\n" * (line - source.count("\n")) + code
    return source


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_a_pages_python_runs(page, tmp_path, monkeypatch, request):
    source = script(page)
    if "torch" in source:
        torch = pytest.importorskip("torch")
    if "torch.compile" in source:  # Dynamo remembers each function's compilations, and limits their number
        torch.compiler.reset()
        request.addfinalizer(torch.compiler.reset)
    if re.search("transformers|load_gguf", source):
        pytest.importorskip("transformers", minversion="5.27")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_TUNING_DIR", str(tmp_path / "tuning"))
    monkeypatch.setenv("TILEWRIGHT_CHECK", "0" if page in COMPILED else "1")

    # Run-time control flow needs its source in a file.
    module = ModuleType(f"{Path(page).stem.replace('-', '_')}_md")
    module.__file__ = str(tmp_path / f"{module.__name__}.py")
    Path(module.__file__).write_text(source)
    monkeypatch.setitem(sys.modules, module.__name__, module)

    for line, code in runnable(page):
        for listed, mark, prepare in BEFORE:
            if listed == page and mark in code:
                vars(module).update(prepare() or {})
        exec(compile("\n" * line + code, module.__file__, "exec"), vars(module))
    if page in AFTER:
        AFTER[page](module)


@pytest.mark.parametrize(("page", "mark"), [entry[:2] for entry in NOT_RUN])
def test_a_block_that_cannot_run_compiles(page, mark):
    found = [(line, code) for line, code in blocks(PAGES[page], "python", "py") if mark in code]
    assert found, "no block has that text any more"
    for line, code in found:
        compile("\n" * line + code, page, "exec")
