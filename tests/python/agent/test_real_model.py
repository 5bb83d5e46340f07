"""The protocol, against a real server with a real model, which is far too small to pass a gate."""

import socket
import subprocess
import sys
import time

import pytest

from agent.samples import SHIFT_REQUEST
from tilewright.agent.state import State

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def served(tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    try:
        folder = hub.snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"the model cannot be fetched: {error}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = [sys.executable, "-m", "transformers.cli.transformers", "serve", folder, "--dtype", "float32"]
    serve += ["--device", "cpu", "--host", "127.0.0.1", "--port", str(port)]
    with (
        (tmp_path / "serve.log").open("w") as log,
        subprocess.Popen(serve, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + 300
            while "Uvicorn running" not in (text := (tmp_path / "serve.log").read_text()):
                assert process.poll() is None and time.monotonic() < deadline, text
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1", folder
        finally:
            process.kill()


@pytest.mark.long
def test_a_real_server_answers_and_counts(served, command, out):
    url, model = served
    failure = command(
        SHIFT_REQUEST, "--base-url", url, "--model", model, "--attempts", 1, "--reply-tokens", 4
    )
    assert "failed at stage 1 (plan): the reply was cut off, at 4 tokens" in failure
    assert 1000 < State.read(out / "state.json").tokens < 8192
