"""Fits a profile's two stages to labelled claims: the free signals first, then the costly ones that pay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from sklearn.linear_model import LogisticRegression

from demur.audit.record import ModelSnapshot
from demur.calibration.ranking import Flags, Floats, Ranking, auroc
from demur.core.errors import DataError
from demur.core.messages import JsonObject
from demur.policy.policy import MethodName
from demur.policy.profile import CostlyStage, FreeStage, Linear, logit
from demur.signals.base import Assessment
from demur.signals.methods import METHODS
from demur.signals.profile import FEATURES, GENERAL_FEATURES, FreeEvidence
from demur.text.claims import Claim

MIN_CLAIMS = 30
MIN_OF_EACH = 10  # right claims, and wrong ones
_MIN_OF_EACH_FOR_ALL_FEATURES = 50
_FOLDS = 5
_INVERSE_PENALTY = 0.3  # on standardised features
_MIN_GAIN = 0.01  # of AUROC, for which a call is worth making
_SETTLED = 0.02  # the share of right claims under the open band, and of wrong ones over it

Place = tuple[int, int]  # of an answer, and of a fragment in it


@dataclass(frozen=True, slots=True)
class LabelledFeatures:
    draw: float  # of its group
    features: Mapping[str, float]
    is_right: bool
    is_answer: bool = True


def fit_linear(examples: Sequence[LabelledFeatures], names: Sequence[str]) -> Linear:
    labels = _labels(examples)
    values = np.array([[example.features[name] for name in names] for example in examples])
    varies = values.std(axis=0) > 1e-6
    if not varies.any() or labels.all() or not labels.any():
        return Linear(intercept=round(logit((labels.sum() + 0.5) / (len(labels) + 1)), 4), weights={})
    mean, spread = values[:, varies].mean(axis=0), values[:, varies].std(axis=0)
    model = LogisticRegression(C=_INVERSE_PENALTY, max_iter=1000).fit(
        (values[:, varies] - mean) / spread, labels
    )
    weights = model.coef_[0] / spread
    return Linear(
        intercept=round(model.intercept_[0] - weights @ mean, 4),
        weights=dict(zip(np.array(names)[varies].tolist(), weights.round(4).tolist(), strict=True)),
    )


def fit_free(examples: Sequence[LabelledFeatures]) -> FreeStage:
    has_features = all(example.features for example in examples)
    if has_features and "doubt" not in examples[0].features:  # they are not from memory, and few
        linear = fit_linear(examples, list(examples[0].features))
        return FreeStage(answer=linear, other=linear)
    general = fit_linear(examples, GENERAL_FEATURES if has_features else ())
    answers = [example for example in examples if example.is_answer]
    is_ample = has_features and fewest_of_a_kind(answers) >= _MIN_OF_EACH_FOR_ALL_FEATURES
    return FreeStage(answer=fit_linear(answers, FEATURES) if is_ample else general, other=general)


def free_out_of_fold(examples: Sequence[LabelledFeatures]) -> Floats:
    """Each claim's confidence by a model that has not seen its group."""
    stages = [fit_free(_outside(examples, fold)) for fold in range(_FOLDS)]
    return np.array([stages[_fold(e)].probability(e.features, is_answer=e.is_answer) for e in examples])


def mix_out_of_fold(examples: Sequence[LabelledFeatures], signals: Sequence[MethodName]) -> Floats:
    mixes = [fit_linear(_outside(examples, fold), ["free", *signals]) for fold in range(_FOLDS)]
    return np.array([mixes[_fold(example)].probability(example.features) for example in examples])


def signals_that_pay(
    examples: Sequence[LabelledFeatures], candidates: Sequence[MethodName]
) -> list[MethodName]:
    """Adds the most useful one for as long as its gain is more than noise, and worth a call."""
    labels = _labels(examples)
    _, groups = np.unique([example.draw for example in examples], return_inverse=True)
    kept: list[MethodName] = []
    while remaining := [name for name in candidates if name not in kept]:
        before = mix_out_of_fold(examples, kept)
        trials = {name: mix_out_of_fold(examples, [*kept, name]) for name in remaining}
        best = min(remaining, key=lambda name: _losses(trials[name], labels).sum())
        gains = np.bincount(groups, _losses(before, labels) - _losses(trials[best], labels))
        is_noise = gains.mean() <= 2 * gains.std() / np.sqrt(len(gains))
        if is_noise or auroc(trials[best], labels) - auroc(before, labels) < _MIN_GAIN:
            break
        kept.append(best)
    return kept


def open_band(free: Floats, is_right: Flags) -> tuple[float, float]:
    """Outside it, the free confidence nearly always has the claim's side right."""
    low, high = np.quantile(free[is_right], _SETTLED), np.quantile(free[~is_right], 1 - _SETTLED)
    return float(np.floor(min(low, high) * 1000) / 1000), float(np.ceil(max(low, high) * 1000) / 1000)


def fewest_of_a_kind(examples: Sequence[LabelledFeatures]) -> int:
    right = int(_labels(examples).sum())
    return min(right, len(examples) - right)


def _labels(examples: Sequence[LabelledFeatures]) -> Flags:
    return np.array([example.is_right for example in examples], dtype=bool)


def _losses(confidence: Floats, labels: Flags) -> Floats:
    return -np.log(np.where(labels, confidence, 1 - confidence))


def _fold(example: LabelledFeatures) -> int:
    return int(example.draw * 2**40) % _FOLDS  # the leading digits decide the other splits


def _outside(examples: Sequence[LabelledFeatures], fold: int) -> Sequence[LabelledFeatures]:
    return [example for example in examples if _fold(example) != fold] or examples


class FeatureRecorder:
    """Stands where the profile's signal will, and so sees what that will see."""

    def __init__(self, evidence: FreeEvidence) -> None:
        self._evidence = evidence
        self.read: list[tuple[Claim, dict[str, float] | None]] = []  # None where there is nothing to rate

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        readings = zip(claims, await self._evidence.readings(claims, reasoned), strict=True)
        self.read += ((claim, features if ratings else None) for claim, (ratings, features) in readings)
        return Assessment([()] * len(claims))


class Stages:
    def __init__(self, examples: Mapping[Place, LabelledFeatures], *, reads_logprobs: bool = True) -> None:
        claims = list(examples.values())
        self._candidates: list[MethodName] = []
        self._measured: JsonObject = {}
        self.undecided: dict[Place, LabelledFeatures] = {}
        if fewest_of_a_kind(claims) < MIN_OF_EACH:
            self.free = _by_doubt_alone(claims)
            return
        self.free, confidence = fit_free(claims), free_out_of_fold(claims)
        is_right = np.array([example.is_right for example in claims])
        self._measured = {"free": _summary(confidence, claims)}
        self._band = open_band(confidence, is_right) if reads_logprobs else (0, 1)
        self.undecided = {
            place: replace(example, features={"free": logit(p)})
            for (place, example), p in zip(examples.items(), confidence, strict=True)
            if self._band[0] <= p <= self._band[1]
        }

    def offer(self, name: MethodName, confidences: Mapping[Place, float]) -> None:
        """The claims that the signal did not rate drop out."""
        self._candidates.append(name)
        self.undecided = {
            place: replace(example, features={**example.features, name: logit(confidences[place])})
            for place, example in self.undecided.items()
            if place in confidences
        }

    def costly(self, setup: ModelSnapshot) -> tuple[CostlyStage | None, JsonObject]:
        """The costly stage, if any signal pays, and the figures of both stages."""
        tried, candidates, measured = list(self.undecided.values()), self._candidates, dict(self._measured)
        kept = []
        if candidates and fewest_of_a_kind(tried) >= MIN_OF_EACH:
            kept = signals_that_pay(tried, candidates)
            mixes: list[list[MethodName]] = [[], *([name] for name in candidates), kept]
            measured["undecided"] = {
                " + ".join(["free", *names]): _summary(mix_out_of_fold(tried, names), tried)
                for names in mixes
            }
        if not (kept or self.free.features):
            raise DataError(
                "These replies have no logprobs, and no other signal separated right claims from wrong ones "
                f"({', '.join(candidates) or 'none was tried'}). Add more rows, or try --checker."
            )
        return self._costly(kept, tried, setup) if kept else None, measured

    def _costly(
        self, signals: list[MethodName], tried: list[LabelledFeatures], setup: ModelSnapshot
    ) -> CostlyStage:
        entailment_model = (
            setup.entailment_model if any(METHODS[name].takes_entailment for name in signals) else None
        )
        asked = [name for name in signals if not (METHODS[name].takes_entailment and entailment_model)]
        return CostlyStage(
            signals=signals,
            asked_between=self._band,
            mix=fit_linear(tried, ["free", *signals]),
            checker=setup.checker if asked else None,
            entailment_model=entailment_model,
            samples=setup.samples,
            prompts={prompt: setup.prompts[prompt] for name in asked for prompt in METHODS[name].prompts},
        )


def _by_doubt_alone(examples: Sequence[LabelledFeatures]) -> FreeStage:
    """Where few labels are wrong, or few are right, no more than the level can be learned."""
    right = sum(example.is_right for example in examples)
    if len(examples) < MIN_CLAIMS or not examples[0].features:
        raise DataError(
            f"A fit needs {MIN_CLAIMS} scored claims, or {MIN_OF_EACH} right ones and as many wrong ones. "
            f"The tuning rows have {right} right and {len(examples) - right} wrong. "
            "Use a few hundred rows. If this is a sheet, label it from the top down."
        )
    name, weight = (
        ("log_doubt", -1) if "log_doubt" in examples[0].features else (min(examples[0].features), 1)
    )
    level = logit((right + 0.5) / (len(examples) + 1)) - weight * fmean(
        each.features[name] for each in examples
    )
    linear = Linear(intercept=round(level, 4), weights={name: weight})
    return FreeStage(answer=linear, other=linear)


def _summary(confidence: Floats, examples: Sequence[LabelledFeatures]) -> JsonObject:
    is_right = np.array([example.is_right for example in examples])
    return {
        "claims": len(examples),
        "auroc": round(auroc(confidence, is_right), 3),
        "calibration_error": round(
            Ranking(confidence, is_right).calibration_error(np.ones(len(examples))), 3
        ),
    }
