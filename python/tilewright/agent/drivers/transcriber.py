"""No model: each role's artefact comes from capturing the user's PyTorch function."""

from tilewright.agent.artefacts import Design, Rewrite, Source
from tilewright.agent.errors import Refused
from tilewright.agent.orchestrator import Run
from tilewright.agent.sandbox import SLOW
from tilewright.agent.specification import Artefact
from tilewright.agent.state import Stage, Transcript


class Transcriber:
    def answer(self, run: Run) -> None:
        state, given = run.state, run.state.given
        assert given
        if state.attempts:  # it has no second answer
            run.fail(state.journal[-1].finding)
        if not given.transcript:
            try:
                given.transcript = Transcript.model_validate(
                    run.sandbox.run("transcription.transcript", SLOW)
                )
            except Refused as refusal:
                if run.seconds_left() > 0:
                    run.fail(str(refusal))
                return  # the capture was cut short, which the orchestrator will say
        transcript = given.transcript
        artefacts: dict[Stage, Artefact] = {
            Stage.PLAN: transcript.specification,
            Stage.ALGORITHM: Source(source=transcript.reference),
            Stage.ARCHITECTURE: transcript.architecture,
            Stage.DESIGN: Design.whole(transcript.specification),
            Stage.CONSTRUCTION: Source(source=transcript.kernel),
            Stage.OPTIMISATION: Rewrite(),
        }
        run.submit(artefacts[state.stage].model_dump_json())
