"""The headers of TileLang and CUTLASS that generated kernels include, and their licences."""

import functools
import importlib
import importlib.metadata
import os
import re
from pathlib import Path

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.MULTILINE)


@functools.cache
def _header(name: str) -> str | None:
    """None for one of CUDA's or the system's."""
    env = importlib.import_module("tilelang.env").env
    files = (Path(root, name) for root in (env.TILELANG_TEMPLATE_PATH, env.CUTLASS_INCLUDE_DIR))
    return next((file.read_text("utf-8") for file in files if file.is_file()), None)


def _add_included(source: str, folder: str, found: dict[str, str]) -> None:
    for included in _INCLUDE.findall(source):
        for name in (os.path.normpath(os.path.join(folder, included)), included):
            if (text := _header(name)) is not None:
                if name not in found:
                    found[name] = text
                    _add_included(text, os.path.dirname(name), found)
                break


def _licences(headers: dict[str, str]) -> dict[str, str]:
    licences = {}
    if any(name.startswith("tl_templates/") for name in headers):
        files = importlib.metadata.files("tilelang") or []
        own = next(file for file in files if file.name == "LICENSE" and file.parts[0].endswith(".dist-info"))
        licences["LICENSE.tilelang"] = own.read_text("utf-8")
    # TileLang ships CUTLASS's licence only as the comment that starts each header.
    if cutlass := [text for name, text in sorted(headers.items()) if name.startswith("cutlass/")]:
        comment = cutlass[0].partition("*/")[0]
        licences["LICENSE.cutlass"] = re.sub(r"(?m)^[ /]\*+ ?", "", comment).strip() + "\n"
    return licences


def third_party(source: str) -> dict[str, str]:
    """By their paths in an export."""
    headers: dict[str, str] = {}
    _add_included(source, "", headers)
    return {f"third_party/{name}": text for name, text in (headers | _licences(headers)).items()}
