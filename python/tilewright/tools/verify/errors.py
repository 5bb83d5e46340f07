"""An exception from the user's code, with their line in place of a traceback."""

import sysconfig
import traceback
from pathlib import Path

from tilewright._core import CompileError

_LIBRARIES = (str(Path(__file__).parents[2]), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def describe(error: BaseException) -> str:
    if isinstance(error, CompileError):  # which has the line already
        return str(error)
    if isinstance(error, SyntaxError) and error.filename:
        return _at(f"{type(error).__name__}: {error.msg}", error.filename, error.lineno, error.text)
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.is_file() and not any(map(path.is_relative_to, _LIBRARIES)):
            return _at(message, frame.filename, frame.lineno, frame.line)
    return message


def _at(message: str, file: str, line: int | None, source: str | None) -> str:
    return f"{message} ({Path(file).name}{f':{line}' if line else ''})\n    {(source or '').strip()}".rstrip()
