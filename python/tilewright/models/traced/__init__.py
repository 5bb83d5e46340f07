"""A model's whole step as one kernel, made by tracing its PyTorch code.

tracing.py    runs the code on fake tensors, and translates the operators that it calls
plug_ins.py   operators that the code may call for what ATen lacks: a paged cache, attention and experts
calls.py      one more, which calls a function of the language
attention.py  finds the code's attention to its cache, and makes it paged
keys.py       finds what its keys and values are made from
columns.py    gives each token its own position, where the code counts from the length of its cache
tail.py       drops the tokens whose results are not wanted, after the last mixer
pairs.py      makes complex numbers pairs of real ones
probe.py      runs a part of the graph on real tensors
program.py    the result, which is kept in the cache and bound to the weights
"""
