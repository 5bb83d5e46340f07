import pytest
import torch


@pytest.fixture(autouse=True)
def inference(threads):
    """On one thread, since these tensors are too small to repay waiting for a second one."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    threads(1)
    with torch.no_grad():
        yield
    torch.set_num_threads(before)
