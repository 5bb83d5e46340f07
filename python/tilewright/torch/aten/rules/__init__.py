"""How each ATen operator is said in the language, with PyTorch's meaning where NumPy's differs."""

from tilewright.torch.aten.rules import indexing, ordering, pointwise, products, reductions, views, windows
from tilewright.torch.aten.rules.table import FREE, RULES

__all__ = ["FREE", "RULES", "indexing", "ordering", "pointwise", "products", "reductions", "views", "windows"]
