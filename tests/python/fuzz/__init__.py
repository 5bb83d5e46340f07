"""Seeded random programs, checked against NumPy. By hand: `cd tests/python && python -m fuzz 0 1000`.

reference.py   what each operation means, with a bound on its rounding error
program.py     a program as it is being made: its source, its inputs and every value's reference
operations.py  one function for each kind of statement; add one to test a new operation
indexing.py    those that index by run-time values
control.py     those that hold other statements
nesting.py     regroups half of the programs' arguments and results in containers, and binds some
check.py       runs a program and compares
sweep.py       checks thousands, each as trials.py says
"""

from . import control, indexing
from .check import BACKENDS, check, load
from .operations import generate

__all__ = ["BACKENDS", "check", "control", "generate", "indexing", "load"]
