"""Control flow: what a rewritten function calls in place of Python's own `if`, `for` and `while`.

hooks.py      the names that rewritten code uses
callees.py    what stands in for a function that a kernel calls
frames.py     one call's variables and pending jumps
loops.py      whether a loop is unrolled or kept
rolled.py     a loop that is kept, and what it carries
branches.py   branches and conditional expressions
variables.py  Python's objects as the builder's variables
regions.py    what holds within any run-time loop or branch
ranges.py     `range` with run-time bounds, and `tw.parallel`
"""
