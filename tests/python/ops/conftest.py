import pytest


@pytest.fixture
def run(mode):
    """Calls an operator: compiled in one run of the test, and interpreted in the other."""
    return lambda op, *args, **kwargs: (op if mode == "compiled" else op.interpret)(*args, **kwargs)
