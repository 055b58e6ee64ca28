"""Fits a profile's small models, and says which costly signals pay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from demur.evaluation.ranking import Flags, Floats, auroc
from demur.policy.profile import Costly, FreeStage, Linear, logit
from demur.signals.features import FEATURES, GENERAL_FEATURES

MIN_OF_EACH = 10  # right claims, and wrong ones
_MIN_OF_EACH_FOR_ALL_FEATURES = 50
_FOLDS = 5
_INVERSE_PENALTY = 0.3  # on standardised features
_MIN_GAIN = 0.01  # of AUROC, for which a call is worth making
_SETTLED = 0.02  # the share of right claims under the open band, and of wrong ones over it


@dataclass(frozen=True, slots=True)
class Example:
    draw: float  # of its group
    features: Mapping[str, float]
    is_right: bool
    is_answer: bool = True


def fit_linear(examples: Sequence[Example], names: Sequence[str]) -> Linear:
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


def fit_free(examples: Sequence[Example]) -> FreeStage:
    has_features = all(example.features for example in examples)
    general = fit_linear(examples, GENERAL_FEATURES if has_features else ())
    answers = [example for example in examples if example.is_answer]
    is_ample = has_features and fewest_of_a_kind(answers) >= _MIN_OF_EACH_FOR_ALL_FEATURES
    return FreeStage(answer=fit_linear(answers, FEATURES) if is_ample else general, other=general)


def free_out_of_fold(examples: Sequence[Example]) -> Floats:
    """Each claim's confidence by a model that has not seen its group."""
    stages = [fit_free(_outside(examples, fold)) for fold in range(_FOLDS)]
    return np.array([stages[_fold(e)].probability(e.features, is_answer=e.is_answer) for e in examples])


def mix_out_of_fold(examples: Sequence[Example], signals: Sequence[Costly]) -> Floats:
    mixes = [fit_linear(_outside(examples, fold), ["free", *signals]) for fold in range(_FOLDS)]
    return np.array([mixes[_fold(example)].probability(example.features) for example in examples])


def signals_that_pay(examples: Sequence[Example], candidates: Sequence[Costly]) -> list[Costly]:
    """Adds the most useful one for as long as its gain is more than noise, and worth a call."""
    labels = _labels(examples)
    _, groups = np.unique([example.draw for example in examples], return_inverse=True)
    kept: list[Costly] = []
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


def fewest_of_a_kind(examples: Sequence[Example]) -> int:
    right = int(_labels(examples).sum())
    return min(right, len(examples) - right)


def _labels(examples: Sequence[Example]) -> Flags:
    return np.array([example.is_right for example in examples], dtype=bool)


def _losses(confidence: Floats, labels: Flags) -> Floats:
    return -np.log(np.where(labels, confidence, 1 - confidence))


def _fold(example: Example) -> int:
    return int(example.draw * 2**40) % _FOLDS  # the leading digits decide the other splits


def _outside(examples: Sequence[Example], fold: int) -> Sequence[Example]:
    return [example for example in examples if _fold(example) != fold] or examples
