"""PyTorch's operators in the language: one translation, for the torch.compile back end and the agent.

`translate` applies the `rules` to an FX graph of ATen operators, and builds a `graph` of the language's own
operations. The back end makes that a kernel (`evaluate`), and the agent prints it as source.
"""
