import pytest
import torch

from tilewright.torch.compiler import partition


@pytest.fixture
def kernels(monkeypatch):
    """Each kernel that the back end asks for, in order."""
    torch.compiler.reset()
    made, make = [], partition._kernel
    monkeypatch.setattr(partition, "_kernel", lambda graph: made.append(make(graph)) or made[-1])
    return made


@pytest.fixture
def interpreted(kernels, monkeypatch):
    """The same, run by the interpreter, for tests of what a graph means rather than of generated code."""
    make = partition._kernel
    monkeypatch.setattr(partition, "_kernel", lambda graph: make(graph).interpret)
    return kernels
