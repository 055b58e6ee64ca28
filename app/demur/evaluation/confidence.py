"""Gathers the evidence on judged answers, and fits a profile's confidence model to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from demur.core.errors import DataError
from demur.core.json import JsonObject
from demur.engines.fingerprint import identify
from demur.evaluation import fitting
from demur.evaluation.answers import Answer
from demur.evaluation.fitting import Example
from demur.evaluation.ranking import Floats, Ranking, auroc
from demur.evaluation.runner import Runner
from demur.policy.decision import weakest_of
from demur.policy.profile import Costly, CostlyStage, FreeStage, logit
from demur.signals.features import FeatureReader
from demur.signals.protocol import Assessment
from demur.text.claims import Claim

MAX_TRIED = 300  # answers on which costly signals are tried; their mix has few weights
_PROMPTS: dict[Costly, list[str]] = {
    "taa": ["taa_confidence"],
    "p_true": ["p_true"],
    "grounding": ["grounding"],
}

Drawn = tuple[float, Answer]
Place = tuple[int, int]  # of an answer, and of a fragment in it


@dataclass(frozen=True, slots=True)
class ConfidenceModel:
    free: FreeStage
    costly: CostlyStage | None
    measured: JsonObject


class _Recorder:
    """Stands where the profile's signal will, and so sees what that will see."""

    waits_for_reply = False

    def __init__(self, *, reads_logprobs: bool) -> None:
        self._reader = FeatureReader() if reads_logprobs else None
        self.features: list[dict[str, float]] = []

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        if self._reader:
            self._reader.remember(reasoned)
        self.features += (
            self._reader.read(claim)[1] if self._reader and claim.spans else {} for claim in claims
        )
        return Assessment([()] * len(claims))


async def fit_confidence(
    runner: Runner, tuning: Sequence[Drawn], candidates: Sequence[Costly], *, reads_logprobs: bool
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
    free, confidence = fitting.fit_free(claims), fitting.free_out_of_fold(claims)
    is_right = np.array([example.is_right for example in claims])
    measured: JsonObject = {"answers": len(tuning), "free": _summary(confidence, claims)}
    band = fitting.open_band(confidence, is_right) if reads_logprobs else (0, 1)
    undecided = {
        place: replace(example, features={"free": logit(p)})
        for (place, example), p in zip(examples.items(), confidence, strict=True)
        if place[0] < MAX_TRIED and band[0] <= p <= band[1]
    }
    for name in candidates:
        undecided = await _with_signal(runner, name, tuning, undecided)
    tried = list(undecided.values())
    kept = []
    if candidates and fitting.fewest_of_a_kind(tried) >= fitting.MIN_OF_EACH:
        kept = fitting.signals_that_pay(tried, candidates)
        mixes: list[list[Costly]] = [[], *([name] for name in candidates), kept]
        measured["undecided"] = {
            " + ".join(["free", *names]): _summary(fitting.mix_out_of_fold(tried, names), tried)
            for names in mixes
        }
    if not (kept or free.features):
        raise DataError(
            "These replies have no logprobs, and no other signal told right from wrong by more than noise "
            f"({', '.join(candidates) or 'none was tried'}). Bring more rows, or try --checker."
        )
    return ConfidenceModel(free, await _stage(runner, kept, band, tried) if kept else None, measured)


async def _examples(runner: Runner, tuning: Sequence[Drawn], *, reads_logprobs: bool) -> dict[Place, Example]:
    async def features(drawn: Drawn) -> list[dict[str, float]]:
        recorder = _Recorder(reads_logprobs=reads_logprobs)
        await runner.trace(drawn[1], "logprob", lambda *_: recorder)
        return recorder.features

    recorded = await runner.each("Reading", features, tuning)
    return {
        (number, at): Example(draw, features, answer.verdicts[at] == "right", answer.fragments[at].is_answer)
        for number, (draw, answer) in enumerate(tuning)
        for at, features in enumerate(recorded[number])
        if answer.fragments[at].spans and answer.verdicts[at] != "unscored"
    }


async def _with_signal(
    runner: Runner, name: Costly, tuning: Sequence[Drawn], examples: dict[Place, Example]
) -> dict[Place, Example]:
    """Those that the signal rated, with its log odds."""
    numbers = sorted({number for number, _ in examples})
    traces = await runner.each(
        name, partial(runner.trace, method=name), [tuning[number][1] for number in numbers]
    )
    rated = {
        (number, at): weakest_of(ratings)
        for number, trace in zip(numbers, traces, strict=True)
        if trace.report and not trace.report.reason  # else another signal stood in
        for at, (_, ratings, *_) in enumerate(trace.rated or ())
        if ratings
    }
    if examples and not rated:
        raise DataError(f"The signal `{name}` could rate no reply. `demur ask --method {name}` shows why.")
    return {
        place: replace(example, features={**example.features, name: logit(rated[place])})
        for place, example in examples.items()
        if place in rated
    }


async def _stage(
    runner: Runner, signals: list[Costly], band: tuple[float, float], tried: list[Example]
) -> CostlyStage:
    settings, engines = runner.guard.settings, runner.engines
    entailment_model = settings.entailment_model if "grounding" in signals else None
    asked = [name for name in signals if not (name == "grounding" and entailment_model)]
    checker = settings.checker if asked else None
    return CostlyStage(
        signals=signals,
        asked_between=band,
        mix=fitting.fit_linear(tried, ["free", *signals]),
        checker=await identify(engines.asked, checker) if checker else None,
        entailment_model=entailment_model,
        samples=settings.samples,
        prompts={
            prompt: runner.prompts.digest(prompt) for name in asked for prompt in _PROMPTS.get(name, ())
        },
    )


def _summary(confidence: Floats, examples: Sequence[Example]) -> JsonObject:
    is_right = np.array([example.is_right for example in examples])
    return {
        "claims": len(examples),
        "auroc": round(auroc(confidence, is_right), 3),
        "calibration_error": round(
            Ranking(confidence, is_right).calibration_error(np.ones(len(examples))), 3
        ),
    }
