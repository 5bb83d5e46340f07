"""The `tilewright` command. Nothing in this package is for import by other programs."""

from tilewright.cli.app import main

__all__ = ["main"]
