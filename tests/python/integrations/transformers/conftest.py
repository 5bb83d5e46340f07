import functools

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers", minversion="5.27")

from integrations.transformers.cases import Case
from models.inference import inference  # noqa: F401
from models.published import CONFIGS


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


@pytest.fixture
def interpreted(monkeypatch):
    """For a model whose kernel no other test shares, and which would take longer to compile than to test."""
    monkeypatch.setenv("TILEWRIGHT_CHECK", "1")
