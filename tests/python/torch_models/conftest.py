import functools

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers", minversion="5.27")

from torch_models.cases import Case  # noqa: E402
from torch_models.published import CONFIGS  # noqa: E402


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    return functools.cache(lambda name: Case(tmp_path_factory.mktemp(name), CONFIGS[name]))


@pytest.fixture(params=CONFIGS)
def case(request, cases):
    return cases(request.param)


@pytest.fixture(params=["deepseek", "flash"])
def either(request, cases):
    """A model with only pages, and one with recurrent states too."""
    return cases(request.param)


@pytest.fixture(autouse=True)
def inference(threads):
    """On one thread, since these tensors are too small to repay waiting for a second one."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    threads(1)
    with torch.no_grad():
        yield
    torch.set_num_threads(before)
