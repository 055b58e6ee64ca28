"""Tries thresholds on answers that a profile has rated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur.evaluation.answers import Answer
from demur.evaluation.certificate import Tallies
from demur.evaluation.outcomes import Outcome, Shown, under
from demur.evaluation.ranking import auroc
from demur.guard.trace import Trace
from demur.policy.policy import Fitted, Policy
from demur.policy.threshold import adapted_threshold

_GRID_SIZE = 50
_KS = (0.5, 1, 2)
_MIN_GAIN = 0.005  # of AUROC, for which the threshold is let move


@dataclass(frozen=True, slots=True)
class RatedAnswers:
    answers: Sequence[Answer]
    traces: Sequence[Trace]
    draws: Sequence[float]

    def outcomes(self, fitted: Fitted) -> list[Outcome]:
        policy = Policy.default(fitted)
        return [under(policy, answer, trace) for answer, trace in zip(self.answers, self.traces, strict=True)]

    def best_k(self, fitted: Fitted) -> float:
        """0, unless the reply so far tells something about a claim that its own confidence does not."""
        outcomes = self.outcomes(fitted)
        is_right = np.array(
            [shown.verdict == "right" for o in outcomes for shown in o.fragments if _is_scored(shown)]
        )
        scores = {k: auroc(np.array(_margins(outcomes, k)), is_right) for k in (0, *_KS)}
        best = max(_KS, key=scores.__getitem__)
        return best if scores[best] - scores[0] >= _MIN_GAIN else 0

    def grid(self, fitted: Fitted) -> list[Fitted]:
        return grid_over(_margins(self.outcomes(fitted), fitted.k), fitted)

    def tallies(self, grid: Sequence[Fitted]) -> Tallies:
        counts = np.array([[_tally(outcome) for outcome in self.outcomes(fitted)] for fitted in grid])
        _, groups = np.unique(self.draws, return_inverse=True)
        return Tallies(shown=counts[..., 0], wrong=counts[..., 1], claims=counts[..., 2], groups=groups)


def grid_over(margins: Sequence[float], fitted: Fitted) -> list[Fitted]:
    """Strictest first, with about as many claims between any two."""
    levels = np.quantile(margins, np.linspace(0, 1, _GRID_SIZE + 1)[1:])
    thresholds = sorted({0.0, *(np.floor(levels * 1e4) / 1e4).tolist()}, reverse=True)
    return [fitted.model_copy(update={"threshold": threshold}) for threshold in thresholds]


def _tally(outcome: Outcome) -> tuple[int, int, int]:
    shown = [fragment.verdict for fragment in outcome.fragments if fragment.verdict and not fragment.withheld]
    return len(shown), len(shown) - shown.count("right"), outcome.claims_read


def _is_scored(shown: Shown) -> bool:
    return shown.confidence is not None and shown.verdict in ("right", "wrong")


def _margins(outcomes: Sequence[Outcome], k: float) -> list[float]:
    """For each scored claim, the base threshold at which it would just be shown."""
    margins = []
    for outcome in outcomes:
        so_far = []
        for shown in outcome.fragments:
            if shown.confidence is not None:
                so_far.append(shown.confidence)
                if _is_scored(shown):
                    margins.append(adapted_threshold(shown.confidence, 1 - sum(so_far) / len(so_far), -k))
    return margins
