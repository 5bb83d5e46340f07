"""How a capture ends early, and where in the user's code."""

import inspect
import linecache
import os
from collections.abc import Iterator
from types import FrameType

import sympy
import torch

import tilewright

_LIBRARIES = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (torch, sympy, tilewright))
_PYTHON = os.path.dirname(os.__file__)


class CaptureError(Exception):
    """The function cannot be written as a kernel. The message says what is in the way, and where."""


class Refusal(BaseException):
    """A CaptureError on its way through the user's code, whose `except Exception` must not hide it."""


class Again(BaseException):
    """The capture has given something up, and starts afresh."""


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not (file.startswith(_LIBRARIES) or os.path.dirname(file) == _PYTHON)


def call(function: object, arguments: inspect.BoundArguments) -> object:
    """The user's frames are those within this one."""
    assert callable(function)
    return function(*arguments.args, **arguments.kwargs)


def user_frames() -> Iterator[FrameType]:
    """From the innermost."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not call.__code__:
        if is_users(frame):
            yield frame
        frame = frame.f_back


def place(frame: FrameType, line: int) -> str:
    """What follows a message."""
    file = frame.f_code.co_filename
    return f" ({file}:{line})\n    {linecache.getline(file, line, frame.f_globals).strip()}".rstrip()


def here() -> str:
    return next((place(frame, frame.f_lineno) for frame in user_frames()), "")
