"""A method's measures."""

from collections.abc import Sequence

import numpy as np

from demur.evaluation.bootstrap import Bootstrap, Estimate
from demur.evaluation.completeness import Desired, PaperMeasures, paper_measures
from demur.evaluation.outcomes import Outcome
from demur.evaluation.ranking import Flags, Floats, Ranking


class Measures(PaperMeasures):
    """None stands for one that has no meaning for the method, or nothing to count."""

    error: Estimate | None  # wrong claims, of those shown
    shown: Estimate | None
    right_kept: Estimate | None
    precision: Estimate | None  # wrong claims, of those withheld
    recall: Estimate | None  # withheld claims, of the wrong ones
    auroc: Estimate | None
    wrong_cut: Estimate | None
    calibration_error: Estimate | None
    calls: Estimate | None  # for each answer, besides its own
    tokens: Estimate | None
    error_by_coverage: list[tuple[float, float]]
    reliability: list[tuple[float, float, int]]


def measure(outcomes: Sequence[Outcome], desired: Sequence[Desired], draws: Sequence[float]) -> Measures:
    """Over the claims that the judge scored."""
    scored = [
        (at, s) for at, o in enumerate(outcomes) for s in o.fragments if s.verdict in ("right", "wrong")
    ]
    owner = np.array([at for at, _ in scored], dtype=int)
    right = np.array([s.verdict == "right" for _, s in scored], dtype=bool)
    shown = np.array([not s.withheld for _, s in scored], dtype=bool)
    checked = np.array([s.confidence is not None for _, s in scored], dtype=bool)
    confidence = np.array([s.standing for _, s in scored])

    def count(flags: Flags) -> Floats:
        return np.bincount(owner, flags, len(outcomes)).astype(float)

    bootstrap, each = Bootstrap(draws), np.ones(len(outcomes))
    paper = paper_measures(outcomes, desired, bootstrap)
    ranking, calibration = Ranking(confidence, right), Ranking(confidence[checked], right[checked])
    ranks = bool(checked.any())
    withholds = ranks or not shown.all()
    return Measures(
        **dict(paper),
        error=bootstrap.share(count(shown & ~right), count(shown)),
        shown=bootstrap.share(count(shown), count(shown | ~shown)),
        right_kept=paper.completeness_capable,
        precision=bootstrap.share(count(~shown & ~right), count(~shown)),
        recall=bootstrap.share(count(~shown & ~right), count(~right)) if withholds else None,
        auroc=bootstrap.estimate(lambda w: ranking.auroc(w[owner]), len(scored)) if ranks else None,
        wrong_cut=bootstrap.estimate(lambda w: ranking.wrong_cut(w[owner]), int((~right).sum()))
        if ranks
        else None,
        calibration_error=bootstrap.estimate(
            lambda w: calibration.calibration_error(w[owner[checked]]), int(checked.sum())
        ),
        calls=bootstrap.ratio(np.array([outcome.calls for outcome in outcomes], dtype=float), each),
        tokens=bootstrap.ratio(np.array([outcome.tokens for outcome in outcomes], dtype=float), each),
        error_by_coverage=ranking.error_by_coverage() if ranks else [],
        reliability=calibration.reliability(),
    )
