"""Starts an engine's real server, on loopback, from the engine's own environment."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import httpx2 as httpx
import openai
import psutil

ENVIRONMENTS = Path(__file__).resolve().parents[2] / ".venv"
HOST = "127.0.0.1"
PRIVATE = {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": HOST,
    "SGLANG_HOST_IP": HOST,
    "OMP_NUM_THREADS": "1",  # these tensors are too small to repay waiting for a second thread
    "PYTHONDONTWRITEBYTECODE": None,  # the engines come without it, since compiling all of it takes a minute
}


def variables(own):
    """Those that are None are unset."""
    return {name: value for name, value in {**os.environ, **PRIVATE, **own}.items() if value is not None}


def program(engine, name):
    return str(ENVIRONMENTS / engine / "bin" / name)


def run(engine, name, *arguments, **environment):
    """The exit status and the output of a program that ends by itself."""
    command, environment = [program(engine, name), *map(str, arguments)], variables(environment)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    return done.returncode, done.stdout + done.stderr


def assert_answers(engine, script, options, expected, **environment):
    """The script prints a line that starts with "->" for each set of options."""
    _, output = run(engine, "python", "-c", script, json.dumps(options), **environment)
    answers = [line for line in output.splitlines() if line.startswith("->")]
    assert len(answers) == len(expected), output
    for answer, wanted in zip(answers, expected, strict=True):
        assert wanted in answer, answer
    return output


def distribution(directory, name, version, entry_points=""):
    """Makes it seem installed, to a process that has `directory` on its path."""
    record = directory / f"{name}-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (record / "entry_points.txt").write_text(entry_points)


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __init__(self, engine, checkpoint, options, log, **environment):
        self.engine, self.checkpoint, self.log, port = engine, checkpoint, log, free_port()
        self.url = f"http://{HOST}:{port}"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0, timeout=120)
        command = [program(engine, engine), "serve", checkpoint.directory, "--host", HOST, "--port", port]
        options = options.format(checkpoint=checkpoint.directory)
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*map(str, command), "--served-model-name", "model", *options.split()],
                env=variables(environment),
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self):
        deadline = time.monotonic() + 600
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if httpx.get(f"{self.url}/health", timeout=30).is_success:
                    return self
            time.sleep(0.25)
        self.__exit__()
        raise RuntimeError(f"the server did not start:\n{self.log.read_text()[-8000:]}")

    def __exit__(self, *error):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def metric(self, name):
        """The sum over its labels."""
        lines = httpx.get(f"{self.url}/metrics", follow_redirects=True).text
        return sum(map(float, re.findall(rf"^{self.engine}:{name}{{.*}} (\S+)$", lines, re.MULTILINE)))

    def processes(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(True)]

    def listeners(self):
        sockets = [s for process in self.processes() for s in process.net_connections()]
        return {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}

    def kernels(self):
        """The compiled libraries that it has loaded."""
        cache = Path(os.environ["TILEWRIGHT_CACHE_DIR"]).resolve()
        files = {Path(mapping.path) for process in self.processes() for mapping in process.memory_maps()}
        return {file for file in files if file.is_relative_to(cache)}
