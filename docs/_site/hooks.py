"""MkDocs hooks that let one Markdown source read well both in the repository and on the site.

A link out of docs/, such as to an example or the changelog, gets a page under repository/ that shows its
target. A link to nothing is left alone, for MkDocs to report.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
SHOWN = Path("repository")

# Code comes first, so that `f[i](x)` is not taken for a link.
_CODE_OR_LINK = re.compile(r"^```.*?^```|`[^`\n]*`|\]\((?P<path>[^)#:\s]+)(?=[)#])", re.DOTALL | re.MULTILINE)
_TABLE_ROW = re.compile(r"^\|.*", re.MULTILINE)
_LANGUAGES = {".py": "python", ".c": "c", ".cpp": "cpp", ".h": "cpp", ".def": "cpp", ".sh": "sh"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pending = [target for page in DOCS.rglob("*.md") for target in _targets(page.read_text(), page.parent)]
    while pending:
        path = pending.pop()
        if path.is_relative_to(DOCS) or files.get_file_from_path(str(_page_of(path))):
            continue
        text, base = _markdown_of(path), path if path.is_dir() else path.parent
        pending += _targets(text, base)
        files.append(File.generated(config, str(_page_of(path)), content=_relinked(text, base, path)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    if not page.file.generated_by:
        path = DOCS / page.file.src_uri
        markdown = _relinked(markdown, path.parent, path)
    return _TABLE_ROW.sub(_unescape_bars, markdown)


def _unescape_bars(row: re.Match[str]) -> str:
    """GitHub needs a backslash before a bar in a table's code, and Python-Markdown would print it."""
    return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])


def _target(match: re.Match[str], base: Path) -> Path | None:
    path = (base / match["path"]).resolve() if match["path"] else None
    return path if path and path.exists() and path.is_relative_to(ROOT) else None


def _targets(text: str, base: Path) -> Iterator[Path]:
    return filter(None, (_target(match, base) for match in _CODE_OR_LINK.finditer(text)))


def _relinked(text: str, base: Path, source: Path) -> str:
    def relink(match: re.Match[str]) -> str:
        target = _target(match, base)
        return f"]({os.path.relpath(_page_of(target), _page_of(source).parent)}" if target else match[0]

    return _CODE_OR_LINK.sub(relink, text)


def _page_of(path: Path) -> Path:
    """Where a file or a directory of the repository is on the site."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS)
    return SHOWN / f"{str(path.relative_to(ROOT)).removesuffix('.md')}.md"


def _markdown_of(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text()
    title = f"# `{path.relative_to(ROOT)}`\n\n"
    if path.is_file():
        return f"{title}````{_LANGUAGES.get(path.suffix, 'text')}\n{path.read_text()}````\n"
    names = [x.name for x in path.iterdir() if x.suffix in (*_LANGUAGES, ".md") or x.name == "CMakeLists.txt"]
    return title + "".join(f"- [`{name}`]({name})\n" for name in sorted(names))
