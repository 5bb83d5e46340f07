"""A model's whole step as one kernel, made by tracing its PyTorch code.

tracing.py   runs the code on fake tensors, and translates the operators that it calls
plug_ins.py  operators that the code may call for what ATen lacks: a paged cache, attention and experts
program.py   the result, which is kept in the cache and bound to the weights
"""
