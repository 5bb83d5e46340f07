import runpy
import subprocess
import sys
import threading

import pytest

from agent import scripted
from agent.gates import Gates, SharedSandbox
from tilewright.agent import orchestrator
from tilewright.agent.capture import transcribe
from tilewright.agent.screen import KERNEL, screen


@pytest.fixture(autouse=True)
def lessons_file(tmp_path, monkeypatch):
    path = tmp_path / "lessons.json"
    monkeypatch.setenv("TILEWRIGHT_LESSONS_FILE", str(path))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return path


@pytest.fixture(scope="session")
def _workers():
    yield
    while SharedSandbox.workers:
        SharedSandbox.workers.popitem()[1].communicate()


@pytest.fixture
def gates(_workers):
    return Gates()


@pytest.fixture
def server():
    with scripted.Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def spawn(tmp_path):
    """Starts `tilewright` in a process of its own."""
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "tilewright", *map(str, arguments)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        processes.append(subprocess.Popen(command, cwd=tmp_path, text=True, **streams))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def command(out, monkeypatch, capsys, _workers):
    """Runs `tilewright agent --out OUT` in this process, which saves importing the SDK for each test."""
    from tilewright.cli import main

    monkeypatch.setattr(orchestrator, "Sandbox", SharedSandbox)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tilewright", "agent", "--out", str(out), *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        run.printed = "".join(capsys.readouterr())
        return ending.value.code  # the message, if it failed

    return run


@pytest.fixture
def capture(tmp_path):
    def capture(function, *args, dynamic=None, **kwargs):
        source = transcribe(function, "kernel", args, kwargs, dynamic=dynamic)
        (tmp_path / "kernel.py").write_text(source, "utf-8")
        print(source)
        screen(source, KERNEL, "kernel.py")  # as the gates do
        return runpy.run_path(tmp_path / "kernel.py")["kernel"], source

    return capture
