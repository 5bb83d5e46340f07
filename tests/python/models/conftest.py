import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers", minversion="5.27")

from models.inference import inference  # noqa: F401
