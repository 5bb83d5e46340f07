"""Choosing the kept rows early, on graphs that no model of transformers' has."""

import pytest
import torch

from tilewright.models.traced import tail
from tilewright.models.traced.tracing import Tracing
from tilewright.torch.aten.tensors import size_of


@pytest.mark.parametrize("is_shared", [False, True])
def test_numbers_of_rows_still_index_the_right_ones(is_shared, monkeypatch):
    monkeypatch.setattr(tail, "_MIXERS", (torch.ops.aten.sin.default,))

    def model(x, columns, kept):
        rows = torch.arange(x.shape[0])
        mixed = torch.sin(x + x[rows, columns][:, None]) * 2
        picked = mixed[rows if is_shared else torch.arange(x.shape[0]), columns]
        return [(mixed + picked[:, None]).index_select(0, kept)]

    tracing = Tracing()
    count = tracing.size("tokens", 3)
    inputs = {"x": tracing.empty(count, 4, dtype=torch.float32), "columns": tracing.empty(count)}
    inputs["kept"] = tracing.empty(tracing.size("kept", 2))
    graph = tracing.graph(lambda: model(**inputs), inputs)
    tail.keep_rows_early(tracing, graph, size_of(count), graph.graph.find_nodes(op="placeholder")[-1])
    graph.recompile()
    real = torch.randn(5, 4), torch.tensor([0, 3, 1, 2, 2]), torch.tensor([4, 0])
    torch.testing.assert_close(graph(*real), model(*real))
