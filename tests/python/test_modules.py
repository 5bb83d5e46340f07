"""Running Python source as a module."""

import inspect
import json
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from tilewright import modules


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(sys.modules):
        yield


def test_a_file_is_read_anew_and_leaves_no_bytecode():
    path = Path("subject.py")
    for value in (1, 2):
        path.write_text(f"value = {value}")
        os.utime(path, (0, 0))
        assert modules.from_file(path).value == value
    assert os.listdir() == ["subject.py"]


def test_a_file_displaces_no_module_and_keeps_its_path_as_given():
    Path("json.py").write_text("def f(): pass")
    module = modules.from_file(Path("json.py"))
    assert sys.modules["json"] is json and sys.modules[module.f.__module__] is module
    assert (module.f.__code__.co_filename, module.__file__) == ("json.py", os.path.abspath("json.py"))


def test_generated_source_can_be_inspected():
    source = "def f():\n    return 3\n"
    module = modules.from_source(source, "generated", "generated.py")
    assert (module.f(), inspect.getsource(module.f)) == (3, source)
