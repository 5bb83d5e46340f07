"""Files that outlive a release."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import ValidationError

from tilewright.agent.errors import AgentError, problems
from tilewright.agent.specification import Model


class Stored(Model):
    """A JSON file that starts with its format and version."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            if not isinstance(content, dict) or content.pop("format", None) != cls.FORMAT:
                problem = f"its format is not {cls.FORMAT!r}"
            elif (version := content.pop("version", None)) != cls.VERSION:
                problem = (
                    f"it is version {version!r}, and this release reads {cls.VERSION}; upgrade Tilewright"
                )
            else:
                return cls.model_validate(content)
        except ValidationError as error:
            problem = problems(error)
        except (ValueError, RecursionError) as error:
            problem = f"it is not JSON: {error}"
        raise AgentError(f"cannot read {path}: {problem}")

    def text(self) -> str:
        content = {"format": self.FORMAT, "version": self.VERSION} | self.model_dump(mode="json")
        return json.dumps(content, indent=1) + "\n"
