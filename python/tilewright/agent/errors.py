"""The two ways in which things go wrong."""

from pydantic import ValidationError

STALE = "kernel.py does not trace to the program that was verified"
_MOST_PROBLEMS = 12


class AgentError(Exception):
    """The run cannot go on, for a reason that the message gives in full."""


class Refused(Exception):
    """An artefact has not passed its gate. The message is for whoever wrote it."""


def problems(error: ValidationError) -> str:
    """A line for each field, without the input, which may be long."""
    lines = [
        f"{'.'.join(map(str, each['loc']))}: {each['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        for each in error.errors()
    ]
    return "\n".join(lines[:_MOST_PROBLEMS])
