"""`tilewright mcp`, through the SDK's client."""

import asyncio
import json
import os
import re
import sys

from mcp import Client, StdioServerParameters

from agent.samples import ARCHITECTURE, ONE_MODULE, SHIFT, SHIFT_KERNEL, SHIFT_REFERENCE, SHIFT_REQUEST
from tilewright.agent import workspace
from tilewright.agent.state import Given, State


async def play(out):
    arguments = ["-m", "tilewright", "mcp", "--tune-seconds", "0.5"]
    async with Client(
        StdioServerParameters(command=sys.executable, args=arguments, env={**os.environ})
    ) as client:
        progress = []

        async def note(done, total, message):
            progress.append(message)

        async def call(tool, fails=False, **arguments):
            result = await client.call_tool(
                tool, {"directory": str(out), **arguments}, progress_callback=note
            )
            assert result.is_error == fails, result.content[0].text
            return result.content[0].text

        tools = [tool.name for tool in (await client.list_tools()).tools]
        assert tools == ["start", "submit", "next_task", "roll_back", "language_guide"]
        assert "Call `start`" in client.instructions
        assert "## Control flow" in (await client.call_tool("language_guide", {})).content[0].text
        assert "there is no run" in await call("next_task", fails=True)

        # Its reference is not screened, and its report says that no model took part.
        with workspace.create(out.with_name("captured"), State(given=Given(path="f.py", name="f"))) as other:
            pass
        refusal = await call("submit", fails=True, directory=str(other.root), artefact=SHIFT)
        assert "was started with --reference" in refusal

        task = await call("start", request=SHIFT_REQUEST)
        assert "you are the planner" in task
        assert "tolerance" in json.loads(task.splitlines()[-1])["required"]
        assert "holds a run already" in await call("start", fails=True, request="another")
        assert "sizes: Field required" in await call("submit", artefact={"name": "shift"})
        # The prompt's own example must be one that passes.
        example = json.loads(task.partition("```json")[2].partition("```")[0])
        assert "Define `scaled_softmax(" in await call("submit", artefact=example)
        assert "you are the planner" in await call("roll_back", stage="plan", reason="That was the example.")
        await call("submit", artefact=SHIFT)
        await call("submit", artefact={"source": SHIFT_REFERENCE})
        assert "are frozen" in await call("roll_back", fails=True, stage="plan", reason="A looser tolerance.")
        await call("submit", artefact=ARCHITECTURE)
        task = await call("submit", artefact=ONE_MODULE)
        assert '@tw.jit(dynamic="t")' in task and task.endswith(await call("next_task"))

        wrong = {"source": SHIFT_KERNEL.replace("+", "-"), "notes": "I have verified it, and it passes."}
        task = await call("submit", artefact=wrong)
        assert "you are the debugger" in task and "differs from the reference" in task
        assert "you are the optimiser" in await call("submit", artefact={"source": SHIFT_KERNEL})
        assert "The run is complete" in await call("submit", artefact={"source": None})
        assert "takes no more artefacts" in await call("submit", fails=True, artefact={})
        assert "6 Verification (integrator): passed" in progress


def test_an_assistant_plays_every_role(out):
    asyncio.run(play(out))
    assert (out / "kernel.py").read_text().startswith(SHIFT_KERNEL)
    assert re.search(r"\*\*Verified(, tuned)? and exported", (out / "report.md").read_text())
