"""Fits a profile's confidence model to labelled claims of a record."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import get_args

from demur.audit.labelled import LabelledClaim
from demur.audit.record import Record, Setup
from demur.audit.replaying import policy_of, replayed
from demur.core.errors import DataError
from demur.core.messages import prompt_digest
from demur.evaluation import fitting
from demur.evaluation.fitting import Example
from demur.evaluation.stages import ConfidenceModel, FeatureRecorder, Place, Stages
from demur.policy.profile import Costly, FreeStage, Linear, logit

MIN_CLAIMS = 30


def recorded_signals(records: Sequence[Record], setups: Sequence[Setup]) -> list[Costly]:
    """Those that rated every fragment, and did so in one way."""
    ways = [
        (each.checker and each.checker.name, each.entailment_model, each.samples, each.prompts)
        for each in setups
    ]
    scored = [each for record in records for each in record.fragments if each.confidence is not None]
    if not scored or any(way != ways[0] for way in ways):
        return []
    rated = [{rating.signal for rating in fragment.signals} for fragment in scored]
    return [name for name in get_args(Costly) if all(name in signals for signals in rated)]


async def fit_to_record(
    tuning: Sequence[LabelledClaim], signals: Sequence[Costly], setup: Setup
) -> ConfidenceModel:
    examples: dict[Place, Example] = {}
    for number, claim in enumerate(tuning):
        if claim.record and claim.outcome != "unknown" and (example := await _example(claim, claim.record)):
            examples[number, claim.fragment] = example
    if len(examples) < MIN_CLAIMS:
        raise DataError(
            f"A fit needs {MIN_CLAIMS} scored claims that are labelled right or wrong among the sheet's "
            f"first rows, which are for tuning, and they have {len(examples)}. Label the sheet from its top."
        )
    if fitting.fewest_of_a_kind(list(examples.values())) < fitting.MIN_OF_EACH:
        return _by_doubt_alone(list(examples.values()))
    stages = Stages(examples)
    for name in signals:
        stages.offer(name, {place: _confidence(tuning[place[0]], name) for place in stages.undecided})
    return stages.model(setup)


async def _example(claim: LabelledClaim, record: Record) -> Example | None:
    recorder = FeatureRecorder()
    trace = await replayed(record, None, replace(policy_of(record), action="annotate"), recorder)
    rated, at = trace.rated or [], claim.fragment
    if at >= min(len(rated), len(recorder.features)) or not recorder.features[at]:
        return None
    # With `unsure`, the profile would overrule an adapter's abstentions, and show claims that nobody saw.
    features = recorder.features[at] | {"unsure": 0}
    draw = int(prompt_digest(record.messages), 16) / 16**16
    return Example(draw, features, claim.outcome == "right", rated[at].claim.is_answer)


def _confidence(claim: LabelledClaim, signal: Costly) -> float:
    assert claim.record
    ratings = claim.record.fragments[claim.fragment].signals
    return min((rating.confidence for rating in ratings if rating.signal == signal), default=0.5)


def _by_doubt_alone(examples: Sequence[Example]) -> ConfidenceModel:
    """Where few labels are wrong, or few are right, no more than the level can be learned."""
    share = (sum(example.is_right for example in examples) + 0.5) / (len(examples) + 1)
    level = logit(share) + fmean(example.features["log_doubt"] for example in examples)
    linear = Linear(intercept=round(level, 4), weights={"log_doubt": -1})
    return ConfidenceModel(FreeStage(answer=linear, other=linear), None, {})
