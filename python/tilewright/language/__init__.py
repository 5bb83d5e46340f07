"""The Python language: it traces a function into the C++ builder, which holds all the rules.

Private. The public names are those of `tilewright` itself.
"""

from tilewright.language.compiler import offer_bundled_compiler

offer_bundled_compiler()
