"""Python decides `if`, `for` and `while` itself, so a kernel's source is rewritten to leave them to us.

source.py       finds a function's syntax tree, and compiles a changed one in its place
scopes.py       which names a piece of syntax reads and binds
liveness.py     which variables are still needed at each statement
expressions.py  rewrites calls, `and`, `or`, `not`, conditional expressions and chained comparisons
statements.py   rewrites functions and their statements
"""
