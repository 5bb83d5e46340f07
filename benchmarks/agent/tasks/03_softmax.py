"""softmax(logits, temperature=0.7): divide float32 logits [rows, 32000] by the temperature, and take the
softmax of each row. There may be any number of rows. The result is float32.
"""

import torch
from torch import Tensor


def softmax(logits: Tensor, temperature: float = 0.7) -> Tensor:
    return torch.softmax(logits / temperature, dim=-1)


def example_inputs(rows: int = 32) -> tuple[Tensor, ...]:
    return (torch.randn(rows, 32000),)
