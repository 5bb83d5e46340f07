import functools
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap

import pytest

import tilewright as tw

pytest.register_assert_rewrite("support")


def pytest_configure(config):
    gc.set_threshold(50_000)  # with PyTorch and transformers loaded, collecting takes a sixth of the time
    if hasattr(config, "workerinput"):  # xdist's workers inherit the directories
        return
    scratch = tempfile.mkdtemp(prefix="tilewright-tests-")
    config.add_cleanup(lambda: shutil.rmtree(scratch))
    os.environ["TILEWRIGHT_CACHE_DIR"] = os.environ.get("TILEWRIGHT_TEST_CACHE", scratch)
    os.environ["TILEWRIGHT_TUNING_DIR"] = os.path.join(scratch, "tuning")
    os.environ.update(TILEWRIGHT_KERNELS="", TILEWRIGHT_SAVE_KERNELS="")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin on the other workers' cores
    os.environ.setdefault("TILELANG_CACHE_DIR", os.path.join(scratch, "tilelang"))


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the long sweeps, and only those")


def pytest_collection_modifyitems(config, items):
    long = config.getoption("--long")
    config.hook.pytest_deselected(items=[x for x in items if bool(x.get_closest_marker("long")) != long])
    items[:] = [x for x in items if bool(x.get_closest_marker("long")) == long]


@pytest.fixture(params=["compiled", "interpret"])
def mode(request):
    return request.param


@pytest.fixture
def jit(mode):
    """`tw.jit`, giving the compiled kernel in one run of the test and the interpreted one in the other."""

    def decorate(function=None, **options):
        if function is None:
            return functools.partial(decorate, **options)
        kernel = tw.jit(function, **options)
        return kernel if mode == "compiled" else kernel.interpret

    return decorate


@pytest.fixture
def threads():
    """`tw.set_num_threads`, undone after the test."""
    before = tw._core.chosen_num_threads()
    yield tw.set_num_threads
    tw.set_num_threads(before)


class Interpreters:
    """Runs scripts in new Python processes, which share one cache that starts empty."""

    def __init__(self, directory):
        self.directory = directory
        self.cache = directory / "cache"

    def start(self, script, **environment):
        source = "import numpy as np\nimport tilewright as tw\n" + textwrap.dedent(script)
        return subprocess.Popen(
            [sys.executable, "-B", "-c", source],
            cwd=self.directory,
            env={
                **os.environ,
                "TILEWRIGHT_CACHE_DIR": str(self.cache),
                "PYTHONPATH": os.pathsep.join(sys.path),
                **environment,
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    @staticmethod
    def finish(process):
        """What the process printed. It must succeed, with nothing to say on stderr."""
        try:
            out, err = process.communicate(timeout=300)
        finally:
            process.kill()
        assert (process.returncode, err) == (0, ""), err
        return out.strip()

    def __call__(self, script, **environment):
        return self.finish(self.start(script, **environment))

    def builds(self):
        """The directories of those that are under way, or were killed."""
        return [path for path in self.cache.iterdir() if path.is_dir()]

    def libraries(self):
        return list(self.cache.rglob("*.so"))


@pytest.fixture
def python(tmp_path):
    return Interpreters(tmp_path)
