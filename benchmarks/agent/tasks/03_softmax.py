"""softmax(logits, temperature=0.7): divide float32 logits [rows, 32000] by the temperature, and take the
softmax of each row. There may be any number of rows. The result is float32.
"""

import torch


def softmax(logits, temperature=0.7):
    return torch.softmax(logits / temperature, dim=-1)


def example_inputs(rows=32):
    logits = torch.randn(rows, 32000)
    torch._dynamo.mark_dynamic(logits, 0)
    return (logits,)
