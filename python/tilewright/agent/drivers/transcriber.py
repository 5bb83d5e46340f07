"""No model: each role's artefact comes from capturing the user's PyTorch function."""

from tilewright.agent.artefacts import Design, Rewrite, Source
from tilewright.agent.errors import Refused
from tilewright.agent.orchestrator import Run
from tilewright.agent.sandbox import SLOW
from tilewright.agent.specification import Artefact
from tilewright.agent.state import Stage, Transcript

_LOOSEN = (
    "\nA function can magnify rounding, as the sine of a large angle does. If errors of that size are "
    "acceptable, run it with a larger --tolerance, in another directory: this run's is frozen."
)


class Transcriber:
    def answer(self, run: Run) -> None:
        state, given = run.state, run.state.given
        assert given
        if state.attempts:  # it has no second answer
            finding = state.journal[-1].finding
            run.fail(finding + _LOOSEN * ("give or take" in finding))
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
