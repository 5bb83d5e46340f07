"""The manual's shell blocks run, page by page and in order. The commands that cannot run here must parse."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from manual import PAGES, ROOT, blocks, gguf_file, smol
from tilewright.cli.app import app

SHELLS = "sh", "bash", "shell", "console"

# Commands that do not run here, and what stands in for each.
NOT_RUN = {
    r"^pip install|^cmake .*build/release": "tests/install.sh installs the wheel and the C++ library",
    r"^make ": "CI runs these targets",
    r"\b(vllm|sglang) serve|^curl |^export VLLM": "tests/serving starts the engines, and calls them",
    r"nvcc --|^python run\.py": "tests/python/accelerators builds with nvcc; the bundle needs a GPU",
    r"--base-url|--resume": "tests/python/agent runs the agent against a scripted endpoint, and resumes it",
    r"benchmarks[/.]": "they take minutes to hours; `python -m benchmarks.figures` runs them",
}

# These take half a minute or more each.
LONG = {"agent", "cuda", "gguf", "quantised-models", "shipping", "tuning"}

# What each page's commands must print. The tiny models' words are w0, w1 and so on.
PRINTS = {
    "README": r"w\d+",
    "agent": "swiglu",
    "cuda": "kernel",
    "explain": "plan.html",
    "export": r"(?m)^22\.6$",
    "getting-started": r"(?s)PASSED.*stage 1: total, scale, result.*w\d+",
    "gguf": r"\w",
    "install": "match NumPy",
    "quantised-models": r"w\d+",
    "shipping": r"w\d+",
    "targets": "indexer_cuda.py",
    "tuning": "indexer",
    "verify": "PASSED: indexer against indexer",
}


def lines(page):
    """Of its shell blocks, without the output that a console block shows."""
    for language in SHELLS:
        for _, code in blocks(PAGES[page], language):
            for line in code.replace("\\\n", " ").splitlines():
                if language != "console" or line.startswith("$ "):
                    yield line.removeprefix("$ ")


def runnable(page):
    return [line for line in lines(page) if not any(re.search(pattern, line) for pattern in NOT_RUN)]


def code(page, language, count=1):
    return "".join([text for _, text in blocks(PAGES[f"docs/{page}.md"], language)][:count])


def prepare(script):
    """Writes, in the working directory, the files that the manual has told its reader to make."""
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy("examples/export/indexer.py", ".")
    Path("norm.py").write_text(code("getting-started", "python", 2))
    Path("warm_up.py").write_text("import norm")
    Path("op.py").write_text(code("agent", "python"))
    Path("main.c").write_text(code("export", "c"))
    if "--target cuda" in script:
        pytest.importorskip("tilelang")
    if "tilewright generate" in script:
        pytest.importorskip("transformers", minversion="5.27")
        for model in set(re.findall(r"tilewright generate (\S+)", script)):
            gguf_file() if model.endswith(".gguf") else smol(model)


def run(script):
    environment = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    environment |= {"HF_HUB_OFFLINE": "1", "TILEWRIGHT_TUNING_DIR": str(Path("tuning").resolve())}
    # `sh -e` goes on after a failure on the left of an `&&`.
    checked = "".join(f"{line}\n[ $? = 0 ]\n" for line in script.splitlines())
    return subprocess.check_output(["sh", "-ec", checked], env=os.environ | environment, text=True)


def cases():
    """Pages with the same commands run once."""
    scripts = {"\n".join(runnable(page)): Path(page).stem for page in PAGES}
    for script, name in scripts.items():
        if script:
            yield pytest.param(name, script, id=name, marks=[pytest.mark.long] * (name in LONG))


@pytest.mark.parametrize(("name", "script"), list(cases()))
def test_a_pages_commands_run(name, script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prepare(script)
    printed = run(script.replace("/app/", f"{tmp_path}/"))
    assert re.search(PRINTS[name], printed), printed


def test_an_export_joins_a_cmake_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prepare("")
    project = "cmake_minimum_required(VERSION 3.16)\nproject(program C)\nadd_executable(program main.c)\n"
    Path("CMakeLists.txt").write_text(project + code("export", "cmake"))
    printed = run(
        "tilewright export norm.py:add_norm kernel\ncmake -B build\ncmake --build build\nbuild/program"
    )
    assert float(printed.split()[-1]) == round(2 / (4 / 512 + 1e-6) ** 0.5, 1) == 22.6


def commands(text):
    """The arguments of each `tilewright` command in a shell block, or in a block with no language."""
    for _, code in blocks(text, *SHELLS, "dockerfile", ""):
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
