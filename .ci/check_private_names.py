"""`python .ci/check_private_names.py [ROOT]`: no package imports a private name from a module of another.

import-linter, which checks the rest, sees only whole modules.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path


def problems(root: Path) -> Iterator[str]:
    for file in sorted((root / "python").rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes(), file)):
            if not isinstance(node, ast.ImportFrom) or node.module is None:
                continue
            start = file.parents[node.level - 1] if node.level else root / "python"
            module = start.joinpath(*node.module.split("."))
            is_ours = module.is_dir() or module.with_suffix(".py").is_file()
            if not is_ours or file.is_relative_to(module if module.is_dir() else module.parent):
                continue
            for name in (alias.name for alias in node.names):
                if name.startswith("_") and not name.endswith("__"):
                    yield f"{file.relative_to(root)}:{node.lineno}: {name} is private to {node.module}"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1])) or None)
