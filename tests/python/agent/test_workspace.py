"""Nothing is lost: to a kill, a second run, an edit or a later release."""

import json
import shutil
import time
from pathlib import Path

import pytest

from agent.samples import SHIFT_KERNEL, SHIFT_REFERENCE, SHIFT_REQUEST, SHIFT_STEPS
from agent.scripted import SILENCE
from tilewright import files
from tilewright.agent import lessons, workspace
from tilewright.agent.errors import AgentError
from tilewright.agent.state import Stage, State, Tuning

STORED = Path(__file__).parent / "stored" / "version1"


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def stored(out):
    """It was stopped in stage 7, with the optimiser's answer not yet through its gate."""
    out.mkdir()
    return Path(shutil.copy(STORED / "state.json", out))


def test_a_run_that_is_killed_again_and_again_resumes(server, spawn, command, out, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    server.replies = [*SHIFT_STEPS[:2], SILENCE, *SHIFT_STEPS[2:]]
    model = ["--base-url", server.url, "--model", "scripted"]

    def state():
        return State.read(out / "state.json")

    def kill_when(condition, *arguments):
        process = spawn("agent", "--out", out, *arguments)
        wait_until(condition, process)
        process.kill()
        assert process.wait() == -9

    def is_waiting():
        if len(server.requests) < 3:
            return False
        assert "another run is at work" in command("--resume")
        assert "another run is at work" in command(SHIFT_REQUEST, *model)
        return True

    kill_when(is_waiting, SHIFT_REQUEST, *model, "--tune-seconds", 0.5)
    assert "stage 3 (architecture) needs a model" in command("--resume")
    kill_when(
        lambda: state().stage.number >= Stage.CONSTRUCTION.number and state().pending, "--resume", *model
    )
    kill_when(lambda: state().modules, "--resume")
    kill_when(lambda: state().rewritten, "--resume", *model)
    assert command("--resume") == 0

    assert len(server.requests) == len(SHIFT_STEPS) + 1  # no reply was asked for twice
    assert [entry.stage.number for entry in state().journal] == [1, 2, 3, 4, 5, 6, 7, 7]
    assert (out / "kernel.py").read_text().startswith(SHIFT_KERNEL)
    wait_until(lambda: not list(scratch.glob("tilewright-agent-*")), None)  # the workers have ended too


def test_a_kill_between_the_state_and_its_files(out, monkeypatch):
    def only_the_state(path, pieces):
        if path.name != "state.json":
            raise KeyboardInterrupt
        files.replace_under_lock(path, pieces)

    with workspace.create(out, State()) as opened:
        opened.save({"report.md": "first"})
        monkeypatch.setattr(workspace, "replace_under_lock", only_the_state)
        with pytest.raises(KeyboardInterrupt):
            opened.save({"report.md": "second"})
    monkeypatch.undo()
    (out / files.LOCKED_DRAFT).write_text("half of a fi")
    with workspace.reopen(out) as opened:
        opened.save({"report.md": "third"})
    assert sorted(path.name for path in out.iterdir()) == ["report.md", "state.json"]
    assert (out / "report.md").read_text() == "third"


def test_a_workspace_of_version_1_resumes(stored, command, out):
    """As if the compiler had changed since, and traced the kernel to another program."""
    content = json.loads(stored.read_text())
    content["verdict"]["program"] = "0"
    stored.write_text("\ufeff" + json.dumps(content, indent=2).replace("\n", "\r\n"))
    assert command("--resume") == 0
    assert "6 Verification (integrator): passed" in command.printed
    assert (out / "reference.py").read_text() == SHIFT_REFERENCE
    assert "may not import numpy" in (out / "report.md").read_text()

    before = contents(out)
    assert command("--resume") == 0
    assert contents(out) | {stored: b""} == before | {stored: b""}

    with (out / "kernel.py").open("a") as file:
        file.write("# mine\n")
    before = contents(out)
    assert "kernel.py is not as the agent wrote it, so no verdict applies" in command("--resume")
    assert contents(out) == before
    (out / "kernel.py").rename(out / "mine.py")
    assert command("--resume") == 0
    assert (out / "kernel.py").read_text() + "# mine\n" == (out / "mine.py").read_text()


@pytest.mark.long
def test_a_capture_of_version_1_resumes_with_the_kernel_that_it_stored(command, out):
    """It was stopped after stage 2, and the user's file is gone."""
    out.mkdir()
    state = State.read(Path(shutil.copy(STORED / "captured.json", out / "state.json")))
    assert command("--resume") == 0
    assert "6 Verification (integrator): passed" in command.printed
    assert (out / "kernel.py").read_text().startswith(state.given.transcript.kernel)


@pytest.mark.parametrize(
    ("candidates", "records", "said"),
    [
        (0, {"r.json": ""}, "verified and exported, with the default schedule: no other was tried"),
        (3, {}, "verified and exported, with the default schedule: a faster one failed verification"),
        (3, {"r.json": ""}, "verified, tuned and exported"),
    ],
)
def test_a_run_is_called_tuned_only_if_it_is(stored, command, out, candidates, records, said):
    state = State.read(stored)
    state.tuning = Tuning(records=records, default_seconds=1, tuned_seconds=1, candidates=candidates)
    state.exported, state.pending, state.rewritten = True, None, True
    stored.write_text(state.text())
    assert command("--resume") == 0
    report = (out / "report.md").read_text()
    assert f"shift is {said}." in command.printed and f"**{said.capitalize()}.**" in report
    assert ("tuned" in command.printed.partition("See")[0] + report) == ("tuned" in said)

    assert (
        "s are spent" in str(command("--resume", "--tune-seconds", 99, "--max-seconds", 1e-9)) or candidates
    )
    assert (State.read(stored).tuning is None) == (not candidates)


def test_a_tilde_is_the_users_home(command, server, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TILEWRIGHT_LESSONS_FILE", "~/mine.json")
    assert lessons.location() == tmp_path / "mine.json"
    monkeypatch.delenv("TILEWRIGHT_LESSONS_FILE")
    monkeypatch.setenv("XDG_DATA_HOME", "~/data")
    assert lessons.location() == tmp_path / "data/tilewright/lessons.json"
    monkeypatch.chdir(tmp_path)
    assert "failed at stage 1" in command("Add", "--out=~/run", "--base-url", server.url, "--model", "m")
    assert (tmp_path / "run/state.json").exists()


def test_an_export_that_has_lost_a_file_of_an_earlier_release_is_complete(out):
    with workspace.create(out, State()) as opened:
        opened.save({"export/old.h": "", "export/kept.h": ""})
        (out / "export/old.h").unlink()
        assert opened.lacks("export")
        opened.forget_absent("export")
        assert not opened.lacks("export") and list(opened.state.files) == ["export/kept.h"]


def test_lessons_of_version_1_are_read_and_added_to(lessons_file):
    shutil.copy(STORED / "lessons.json", lessons_file)
    lessons.learn(Stage.OPTIMISATION, "other", "too slow", "fuse")
    assert [each.cure for each in lessons.recall(Stage.CONSTRUCTION)] == ["NumPy is not needed.", "fuse"]
    assert lessons.recall(Stage.PLAN) == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "it is version 2, and this release reads 1; upgrade Tilewright"),
        ("tilewright agent", "some other", "its format is not"),
        ("\n}\n", "", "it is not JSON"),
        ('"stage"', '"stag"', "Field required"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_alone(stored, command, lessons_file, tmp_path, old, new, message):
    for path in (lessons_file, stored):
        path.write_text((STORED / path.name).read_text().replace(old, new))
        before = contents(tmp_path)
        failure = command("--resume")
        assert f"cannot read {path}" in failure and message in failure
        assert contents(tmp_path) == before


def test_a_run_is_not_replaced_by_another(stored, command, server, out):
    before, model = contents(out), ["--base-url", server.url, "--model", "m"]
    assert "holds a run already" in command(SHIFT_REQUEST, *model)
    assert "is for another request" in command("Something else", "--resume", *model)
    assert contents(out) == before


@pytest.mark.parametrize("name", ["helpers.py", "export/CMakeLists.txt", "tuning/record.json"])
def test_a_file_that_was_not_the_runs_is_never_replaced(out, tmp_path, name):
    with workspace.create(out, State()) as opened:
        (path := out / name).parent.mkdir(exist_ok=True)
        path.write_text("mine")
        with pytest.raises(AgentError, match="is not as the agent wrote it"):
            opened.save({"report.md": "", name: "the agent's"})
        path.rename(tmp_path / "mine")
        path.symlink_to(tmp_path / "mine")
        with pytest.raises(AgentError, match="is not as the agent wrote it"):
            opened.save({name: "the agent's"})
    assert path.read_text() == "mine" and not (out / "report.md").exists()


def test_files_that_are_there_already_stay(out):
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    (out / "kernel.py").symlink_to("nowhere")
    with pytest.raises(AgentError, match=r"has a kernel\.py"), workspace.create(out, State()):
        pass
    (out / "kernel.py").unlink()
    with workspace.create(out, State()) as opened:
        (out / "kernel.py").write_text("written during the run")
        opened.state.tokens = 7
        with pytest.raises(AgentError, match="is not as the agent wrote it"):
            opened.save({"kernel.py": "the agent's"})
        assert State.read(out / "state.json").tokens == 7
        with pytest.raises(AgentError, match="is outside"):
            opened.save({"../elsewhere.py": ""})
        (out / "state.json").write_text("edited during the run")
        with pytest.raises(AgentError, match="was edited during the run"):
            opened.save({})
    assert sorted(contents(out).values()) == [b"edited during the run", b"mine", b"written during the run"]
