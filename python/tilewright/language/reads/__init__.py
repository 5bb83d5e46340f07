"""What a trace reads from outside the kernel. Each call checks that all of it is still as it was.

The trace runs under a trace function, src/bindings/watch.cpp, which shows us the operands of each instruction
of Python code. So it does not matter how the code reached a value, or whether it has source. C code cannot be
watched, and is taken to read all that it is given unless we know better.

watching.py      runs a trace under watch, and makes its guards
modules.py       which modules' code is watched
instructions.py  which instructions read, and where their operands are
calls.py         what a call reads
objects.py       what an attribute, an item or an operator reads
kinds.py         tells Python's types apart
arrays.py        the state of arrays and files
places.py        the record of what was read, and the guards that are made of it
unguarded.py     follows the values that no guard can check, such as the time
"""
