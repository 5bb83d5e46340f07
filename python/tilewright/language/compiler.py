"""The compiler that `pip install 'tilewright[compiler]'` brings."""

import importlib.util
import os

from tilewright import _core


def offer_bundled_compiler() -> None:
    """Tells the core where it is, if it is installed. The core prefers the system's."""
    package = importlib.util.find_spec("ziglang")
    if package and package.origin:
        _core.set_bundled_compiler(os.fsencode(os.path.join(os.path.dirname(package.origin), "zig")))
