"""These tests are clients of real servers: `make test-vllm` and `make test-sglang` run them."""

import functools
import os
import shutil
import tempfile

import pytest
import torch

from serving.checkpoints import make_checkpoint
from serving.servers import Server
from serving.setups import SETUPS

pytest.register_assert_rewrite("serving.replies")


def pytest_addoption(parser):
    parser.addoption("--engine", choices=list(SETUPS), default="vllm")
    parser.addoption("--long", action="store_true", help="run the long sweeps, and only those")


def pytest_configure(config):
    torch.set_num_threads(1)
    config.addinivalue_line("markers", "needs(feature): only for the set-ups that have it")
    config.addinivalue_line("markers", "engine(name): only with that --engine")
    config.addinivalue_line("markers", "long: only with --long")
    config.addinivalue_line("filterwarnings", "ignore:deprecated:DeprecationWarning")  # openai's /completions
    scratch = tempfile.mkdtemp(prefix="tilewright-serving-")
    config.add_cleanup(lambda: shutil.rmtree(scratch))
    os.environ["TILEWRIGHT_CACHE_DIR"] = os.environ.get("TILEWRIGHT_TEST_CACHE", scratch)  # the servers' too


def pytest_ignore_collect(collection_path, config):
    return collection_path.stem.removeprefix("test_") in set(SETUPS) - {config.option.engine} or None


def pytest_generate_tests(metafunc):
    if "server" in metafunc.fixturenames:
        setups = SETUPS[metafunc.config.option.engine]
        marked = [pytest.param(setup, marks=[pytest.mark.long] * setup.is_long) for setup in setups]
        metafunc.parametrize("setup", marked, ids=str, scope="session")


def pytest_collection_modifyitems(config, items):
    def applies(item):
        if any(mark.args != (config.option.engine,) for mark in item.iter_markers("engine")):
            return False
        marks = item.iter_markers("needs")
        return bool(item.get_closest_marker("long")) == config.option.long and all(
            feature in item.callspec.params["setup"].features for mark in marks for feature in mark.args
        )

    items[:] = filter(applies, items)


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    return functools.cache(lambda name: make_checkpoint(tmp_path_factory.mktemp(name), name))


@pytest.fixture(scope="session")
def server(setup, checkpoints, pytestconfig, tmp_path_factory):
    log, checkpoint = tmp_path_factory.mktemp("server") / "log", checkpoints(setup.checkpoint)
    with Server(pytestconfig.option.engine, checkpoint, setup.options, log, **setup.environment) as running:
        running.setup, warmed = setup, running.kernels()
        yield running
        assert running.process.poll() is None, log.read_text()[-8000:]
        assert warmed and running.kernels() == warmed, "a request waited for the compiler"
