"""The manual's Python and C run, page by page and in order, and its `tilewright` commands parse."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest
import typer.main

from manual import AFTER, BEFORE
from tilewright.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in sorted(ROOT.glob("docs/**/*.md"))}
PAGES["README.md"] = (ROOT / "README.md").read_text()

# Blocks that are only compiled: the page, some text that is in the block, and why.
NOT_RUN = [
    ("docs/cuda.md", "tw_indexer_torch", "it needs a GPU, and a library that nvcc has built"),
    ("docs/targets.md", ".cuda()", "it needs a GPU"),
    ("docs/models.md", "init_process_group", "it needs the ranks and the server that torchrun starts"),
    ("docs/new-architecture.md", "", "integrations/transformers/test_mixers.py runs the page"),
]

# These pages need generated code. The others run in the interpreter, which is quicker than compiling.
COMPILED = {"docs/explain.md", "docs/export.md", "docs/tuning.md", "docs/verify.md"}

FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.DOTALL | re.MULTILINE)


def blocks(text, *languages):
    """Each block in those languages, with the number of lines before it."""
    for match in FENCE.finditer(text):
        if match[2] in languages:
            yield text.count("\n", 0, match.start(3)), textwrap.dedent(match[3])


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


def test_the_exported_kernel_is_called_from_c(tmp_path):
    (_, program), *_ = blocks(PAGES["docs/export.md"], "c")
    (_, steps), *_ = blocks(PAGES["docs/export.md"], "sh")
    (_, kernel), (_, inputs), *_ = runnable("docs/getting-started.md")
    (tmp_path / "main.c").write_text(program)
    (tmp_path / "norm.py").write_text(kernel + inputs)
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    printed = subprocess.check_output(["sh", "-ec", steps], cwd=tmp_path, env=os.environ | path, text=True)
    assert float(printed.split()[-1]) == round(2 / (4 / 512 + 1e-6) ** 0.5, 1) == 22.6


def commands(text):
    """The arguments of each `tilewright` command in a shell block, or in a block with no language."""
    for _, code in blocks(text, "sh", "bash", "shell", "console", "dockerfile", ""):
        for line in code.replace("\\\n", " ").splitlines():
            for match in re.finditer(
                r"(?:^|\$ |RUN |&&|[;|])\s*(?:\w+=\S* +)*(?:\S*/)?tilewright(?= |$)", line
            ):
                lexer = shlex.shlex(line[match.end() :], posix=True, punctuation_chars=True)
                lexer.whitespace_split = True
                words = list(lexer)
                ends = [i for i, word in enumerate(words) if set(word) <= set(lexer.punctuation_chars)]
                yield words[: min(ends, default=None)]


def parse(words):
    """Checks the subcommand, its options and their values as the command does, and runs nothing."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands") and words != ["--help"]:
        assert words and words[0] in command.commands, f"no such command: {words[:1]}"
        command, words = command.commands[words[0]], words[1:]
    if words != ["--help"]:
        command.make_context("tilewright", list(words))


@pytest.mark.parametrize("page", [page for page in PAGES if list(commands(PAGES[page]))])
def test_a_pages_commands_parse(page):
    for words in commands(PAGES[page]):
        parse(words)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tilewright explane a.py:f", "no such command"),
        ("$ tilewright cache empty", "no such command"),
        ("cd x && A=1 .venv/bin/tilewright tune a.py:f \\\n  --minutes 3 > log", "--minutes"),
        ("tilewright tune a.py:f --seconds many  # a comment", "valid"),
        ("tilewright generate model --chat", "prompt"),
    ],
)
def test_a_wrong_command_is_found(line, message):
    (words,) = commands(f"```sh\n{line}\n```")
    with pytest.raises(Exception, match=message):
        parse(words)
