"""Gathers the evidence on judged answers, for a profile's confidence model."""

from collections.abc import Collection, Sequence
from functools import partial

from demur.audit.record import Setup
from demur.core.errors import DataError
from demur.evaluation import fitting
from demur.evaluation.answers import Answer
from demur.evaluation.fitting import Example
from demur.evaluation.runner import Runner
from demur.evaluation.stages import ConfidenceModel, FeatureRecorder, Place, Stages
from demur.policy.decision import weakest_of
from demur.policy.profile import Costly

MAX_TRIED = 300  # answers on which costly signals are tried; their mix has few weights

Drawn = tuple[float, Answer]


async def fit_confidence(
    runner: Runner,
    tuning: Sequence[Drawn],
    candidates: Sequence[Costly],
    setup: Setup,
    *,
    reads_logprobs: bool,
) -> ConfidenceModel:
    """`tuning` is in the order of its draws, so that its head is a random sample."""
    examples = await _examples(runner, tuning, reads_logprobs=reads_logprobs)
    claims = list(examples.values())
    if fitting.fewest_of_a_kind(claims) < fitting.MIN_OF_EACH:
        right = sum(example.is_right for example in claims)
        raise DataError(
            f"A fit needs {fitting.MIN_OF_EACH} right claims and as many wrong ones. The {len(tuning)} "
            f"answers for tuning have {right} and {len(claims) - right}. Bring a few hundred rows."
        )
    stages = Stages(examples, reads_logprobs=reads_logprobs)
    for name in candidates:
        numbers = {number for number, _ in stages.undecided if number < MAX_TRIED}
        stages.offer(name, await _confidences(runner, name, tuning, numbers))
    return stages.model(setup)


async def _examples(runner: Runner, tuning: Sequence[Drawn], *, reads_logprobs: bool) -> dict[Place, Example]:
    async def features(drawn: Drawn) -> list[dict[str, float]]:
        recorder = FeatureRecorder(reads_logprobs=reads_logprobs)
        await runner.trace(drawn[1], "logprob", lambda *_: recorder)
        return recorder.features

    recorded = await runner.each("Reading", features, tuning)
    return {
        (number, at): Example(draw, features, answer.verdicts[at] == "right", answer.fragments[at].is_answer)
        for number, (draw, answer) in enumerate(tuning)
        for at, features in enumerate(recorded[number])
        if answer.fragments[at].spans and answer.verdicts[at] != "unscored"
    }


async def _confidences(
    runner: Runner, name: Costly, tuning: Sequence[Drawn], numbers: Collection[int]
) -> dict[Place, float]:
    answers = [tuning[number][1] for number in sorted(numbers)]
    traces = await runner.each(name, partial(runner.trace, method=name), answers)
    confidences = {
        (number, at): weakest_of(rated.ratings)
        for number, trace in zip(sorted(numbers), traces, strict=True)
        if trace.report and not trace.report.reason  # else another signal stood in
        for at, rated in enumerate(trace.rated or ())
        if rated.ratings
    }
    if numbers and not confidences:
        raise DataError(f"The signal `{name}` could rate no reply. `demur ask --method {name}` shows why.")
    return confidences
