"""`tilewright agent REQUEST`, against a scripted server."""

import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

from agent import samples
from agent.samples import ARCHITECTURE, ONE_MODULE, QUANT, SHIFT, SHIFT_REFERENCE, SHIFT_REQUEST, shift_kernel
from agent.scripted import Raw, completion
from tilewright.agent.drivers import endpoint
from tilewright.agent.state import Stage, State

KEY = "sk-made-up-for-this-test"


@pytest.fixture
def ask(command, server):
    def run(*options, request=SHIFT_REQUEST):
        return command(request, "--base-url", server.url, "--model", "scripted", *options)

    return run


def state_of(out):
    return State.read(out / "state.json")


def test_from_words_to_an_operator(ask, command, server, out, tmp_path, monkeypatch, lessons_file):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.replies = [
        QUANT | {"notes": f"<script> ``` \x1b[2J {KEY}"},
        {"source": samples.QUANT_REFERENCE},
        ARCHITECTURE,
        samples.TWO_MODULES,
        {"source": samples.NORM_KERNEL.replace(" + eps", "")},
        {"source": samples.NORM_KERNEL, "notes": "The epsilon was left out."},
        {"source": samples.QUANTISE_KERNEL},
        {"source": "import torch\n", "notes": "PyTorch is fast."},
        {},
    ]
    assert ask("--tune-seconds", 1, request=samples.QUANT_REQUEST) == 0, command.printed

    roles = [prompt.splitlines()[0].rpartition(" ")[2] for prompt in server.prompts]
    assert (
        " ".join(roles) == "planner mathematician architect designer coder debugger coder optimiser optimiser"
    )
    assert "# The language" in server.requests[4]["messages"][0]["content"]
    assert "FAILED: norm against norm" in server.prompts[5]
    assert "## explain" in server.prompts[7] and "critical path" in server.prompts[7]
    assert "7 Optimisation (optimiser): rolled back" in command.printed
    assert "The epsilon was left out." in lessons_file.read_text()

    scope = runpy.run_path(str(out / "kernel.py"))
    x, weight, eps = scope["example_inputs"](t=5, seed=2)
    q, scale = scope["norm_quant"](x, weight, eps)
    y = x / np.sqrt(np.mean(x.astype(float) ** 2, axis=1, keepdims=True) + eps) * weight
    assert np.abs(q * scale[:, None] - y).max() <= scale.max() * 0.501
    assert np.abs(q).max(axis=1).tolist() == [127] * 5

    (record,) = (out / "tuning").iterdir()
    assert json.loads(record.read_text())["entries"][0]["sizes"] == {"t": 32}
    assert "int tw_norm_quant(" in (out / "export/include/tw_norm_quant.h").read_text()
    report = (out / "report.md").read_text()
    assert "model-written" in report and state_of(out).verdict.hashes.kernel in report
    assert "\n````text\n1 Plan" in report and "\x1b" not in report + command.printed

    assert set(server.keys) == {f"Bearer {KEY}"}
    written = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(KEY in text for text in (*written, command.printed, *server.prompts))

    def run_tests(*options):
        arguments = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
        return subprocess.run(arguments, cwd=out, capture_output=True, text=True).stdout

    assert "2 passed" in run_tests()
    shutil.rmtree(out / "export")
    assert command("--resume") == 0
    assert (out / "export/CMakeLists.txt").exists()
    (out / "reference.py").write_text(samples.QUANT_REFERENCE.replace("127", "126"))
    assert "1 failed" in run_tests("-k", "default")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (
            completion('```json\n{"name": "shi', finish_reason="length"),
            "the reply was cut off, at 16,000 tokens",
        ),
        (completion("I would rather not."), "no block that is fenced as json"),
        (completion("", finish_reason="content_filter"), "the reply was withheld: the server filters"),
        (Raw('{"choices": [{"message": {"refusal": "Not that."}}]}'), "the reply was withheld: Not that."),
        (completion(None), "no block that is fenced as json"),
        (completion("```json\n{'name': 1}\n```"), "Invalid JSON"),
        (completion('```json\n{"name": "\\ud800"}\n```'), "Invalid JSON"),
        (completion('{"name": "shift", "passed": true}'), "passed: Extra inputs are not permitted"),
        (Raw("<html>Sign in</html>", headers={"Content-Type": "text/html"}), "is not a chat completion"),
        (Raw('{"choices": [{"mess'), "is not a chat completion"),
        (Raw('{"choices": []}'), "is not a chat completion"),
    ],
)
def test_a_bad_reply_costs_an_attempt_and_is_explained_to_the_model(ask, server, out, reply, message):
    server.replies = [reply, reply]
    failure = ask("--attempts", 2)
    assert "failed at stage 1 (plan): 2 attempts were refused" in failure
    assert message in failure and message in server.prompts[1]
    assert "**Failed.**" in (out / "report.md").read_text()


def test_a_key_that_the_server_quotes_is_not_kept(ask, server, out, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.replies = [Raw(json.dumps({"error": {"message": f"Incorrect key {KEY}"}}), 401)]
    assert "Incorrect key [the API key]" in ask()
    assert not any(KEY in path.read_text() for path in out.iterdir())


def test_tokens_are_capped_and_the_cap_can_be_raised(ask, server, out):
    server.replies = [completion("no", tokens=9_000)] * 2
    assert "9,000 of its 10,000 tokens are spent" in ask("--max-tokens", 10_000)
    assert len(server.requests) == 1 and server.requests[0]["max_tokens"] < 10_000
    assert "18,000 of its 20,000 tokens" in ask("--resume", "--max-tokens", 20_000)


def test_a_stage_that_keeps_failing_is_rolled_back_and_then_fails(ask, server, out):
    wrong = {"source": shift_kernel("return x @ x")}
    server.replies = [SHIFT, {"source": SHIFT_REFERENCE}, ARCHITECTURE, ONE_MODULE, wrong, ONE_MODULE, wrong]
    failure = ask("--attempts", 1, "--roll-backs", 1)
    assert "failed at stage 5 (construction), in the module shift: ValueError: matmul" in failure
    assert "you are the designer" in server.prompts[5] and "Rolled back to here" in server.prompts[5]
    assert state_of(out).stage == Stage.CONSTRUCTION
    assert (out / "reference.py").exists() and not (out / "kernel.py").exists()


def test_a_lesson_reaches_a_later_operator(ask, server, out):
    server.replies = [SHIFT | {"tolerance": 0.1}, SHIFT | {"notes": "Keep the tolerance tight."}]
    ask()
    shutil.rmtree(out)
    ask(request="Another operator")
    assert "Refused: the tolerance may be at most" in server.prompts[-1]
    assert "Cure: Keep the tolerance tight." in server.prompts[-1]


def test_a_lesson_that_cannot_be_kept_does_not_end_the_run(ask, command, server, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TILEWRIGHT_LESSONS_FILE", str(tmp_path / "file" / "lessons.json"))
    server.replies = [SHIFT | {"tolerance": 0.1}, SHIFT | {"notes": "Keep the tolerance tight."}]
    assert "failed at stage 2 (algorithm)" in ask()
    assert "a lesson could not be kept" in command.printed and "TILEWRIGHT_LESSONS_FILE" in command.printed


@pytest.mark.parametrize("tag", ["py", "python3", "Python title=reference.py", ""])
def test_the_ways_in_which_models_fence_code(tag):
    reply = f"Add them.\n```{tag}\n{SHIFT_REFERENCE}```\n"
    reply += "It gives:\n```\n[[1. 2.]]\n```" * bool(tag)
    assert json.loads(endpoint._artefact(State(specification=SHIFT), reply))["source"] == SHIFT_REFERENCE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["add"], "there is no default host"),
        (["add", "--model", "m"], "there is no default host"),
        (["add", "--model", "m", "--base-url", ""], "there is no default host"),
        (["add", "--model", "m", "--base-url", "/v1"], "must start with http"),
        (["add", "--model", "m", "--base-url", "{url}?key=secret"], "no user, password or query"),
        (["add", "--model", "m", "--base-url", "{url}", "--attempts", "0"], "--attempts: Input should be"),
        (["add", "--model", "m", "--base-url", "{url}", "--tune-seconds", "nan"], "--tune-seconds: Input"),
        (["a" * 20_001, "--model", "m", "--base-url", "{url}"], "at most 20,000 characters"),
        ([" "], "give a request"),
        (["add", "--reference", "f.py:f"], "not both"),
        (["--reference", "f.py"], "FILE.py:NAME"),
        (["--reference", "absent.py:f"], "there is no file absent.py"),
        (["--resume"], "there is no run to resume"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_command_line_starts_nothing(command, server, out, monkeypatch, arguments, message):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)  # which the SDK would fall back on
    assert message in command(*(argument.format(url=server.url) for argument in arguments))
    assert not out.exists() and not server.requests


def test_help_imports_no_extra(python):
    script = """
        import sys
        from tilewright.cli import main
        sys.argv = ["tilewright", "agent", "--help"]
        try:
            main()
        except SystemExit:
            print(sys.modules.keys() & {"tilewright.agent", "openai", "mcp", "torch"})
    """
    assert python(script).endswith("set()")
