"""From a labelled sample to a profile, with a certificate if one is asked for and earned."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import get_args

import numpy as np

from demur.audit.overview import ConfidenceHistogram
from demur.calibration.certificate import NotCertifiedError
from demur.calibration.fit import (
    MIN_CLAIMS,
    FeatureRecorder,
    LabelledFeatures,
    Place,
    Stages,
    fewest_of_a_kind,
)
from demur.calibration.ranking import auroc
from demur.calibration.sample import Goal, LabelledReply, LabelledSample, RatedReply
from demur.core.errors import DataError, DemurError
from demur.datasets.judges.base import Verdict
from demur.guard.choice import OpenSignal, check_again, inputs_of, signal_for
from demur.guard.transcript import Transcript
from demur.policy.policy import EnforcedAction, Kind, MethodName, ProfilePolicy
from demur.policy.profile import FORMAT, Profile
from demur.signals.profile import FEATURE_VERSION

MAX_TRIED = 500  # replies for which costly signals are called; their mix has few weights
_GRID_SIZE = 50
_FEWEST_RIGHT = 20  # answers, for a level of difficulty to have a say in the threshold
_KS = (0.5, 1, 2)
_MIN_GAIN = 0.005  # of AUROC, for which the threshold is let move


async def calibrate(
    samples: Sequence[LabelledSample], goal: Goal, tell: Callable[[str], None] = lambda _: None
) -> Profile:
    """A section for each kind of request that has enough labels. `tell` hears of those that fall short."""
    fitted, sections, faults = [], [], list[tuple[Kind, DemurError]]()
    for sample in samples:
        try:
            _require_enough(sample, goal, is_alone=len(samples) == 1)
            fitted.append((sample, await _fitted(sample)))
        except DataError as error:
            faults.append((sample.kind, error))
    shared = replace(goal, delta=goal.delta / max(1, len(fitted)))  # so that the promises hold together
    for sample, profile in fitted:
        try:
            sections.append(await _tuned(sample, profile, shared))
        except NotCertifiedError as error:
            faults.append((sample.kind, error))
    for kind, fault in faults if sections else faults[:-1]:
        tell(
            f"No section for requests of the kind `{kind}`, which keep their default method. {fault.message}"
        )
    if not sections:
        raise faults[-1][1]
    return Profile.of(sections)


def _require_enough(sample: LabelledSample, goal: Goal, *, is_alone: bool) -> None:
    if not is_alone and len(sample.tuning) < MIN_CLAIMS:
        raise DataError(f"This kind has {len(sample.tuning)} replies to tune on, and needs {MIN_CLAIMS}.")
    if goal.max_error and sample.runner and not sample.test:
        raise DataError(
            "All rows share prompts or passages, so none is left to test a threshold on. "
            "Add rows with other prompts and passages."
        )


async def _tuned(sample: LabelledSample, profile: Profile, goal: Goal) -> Profile:
    if goal.max_error:  # a promise rests on nothing but its own sample
        profile.later_sentences = "own"
    is_capped = sample.runner and profile.costly and not goal.max_error
    tuning = await rated_by(sample, profile, sample.tuning[: MAX_TRIED if is_capped else None], "Tuning")
    grid = _grid(tuning, sample.action)
    if goal.max_error:
        counted = await rated_by(sample, profile, sample.test, "Testing")
        profile.policy, profile.certificate = sample.certify(tuning, counted, grid, goal)
    else:
        counted, profile.policy = tuning, _keeping(goal.keep, tuning, grid)

    replies = [reply.under(profile.policy)[0] for reply in counted]
    histogram, fragments = ConfidenceHistogram(), [fragment for reply in replies for fragment in reply]
    for reply in replies:
        histogram.add(fragment.confidence for fragment in reply if fragment.confidence is not None)
    profile.confidences = histogram.stored()
    every = Counter(fragment.verdict for fragment in fragments)
    shown = Counter(fragment.verdict for fragment in fragments if fragment.is_shown)
    profile.measured["at_threshold"] = {
        "part": "test" if goal.max_error else "tuning",
        "answers" if sample.runner else "rows": len(counted),
        "claims": {
            verdict: {"all": every[verdict], "shown": shown[verdict]} for verdict in get_args(Verdict)
        },
    }
    return profile


async def _fitted(sample: LabelledSample) -> Profile:
    """A profile with its weights, whose threshold is still to be chosen."""
    examples = await _examples(sample)
    later = [
        each for each in examples.values() if not each.is_answer and not each.features.get("calculations")
    ]
    is_short = (
        sample.kind == "memory" and sample.has_logprobs and 10 * fewest_of_a_kind(later) < len(examples)
    )
    stages = Stages(examples, reads_logprobs=sample.has_logprobs)
    for name in sample.signals if stages.undecided else ():
        numbers = {number for number, _ in stages.undecided if number < MAX_TRIED or not sample.runner}
        stages.offer(name, await _confidences(sample, name, sorted(numbers)))
    costly, measured = stages.costly(sample.snapshot)
    return Profile(
        format=FORMAT,
        model=sample.snapshot.model,
        feature_version=FEATURE_VERSION,
        kind=sample.kind,
        later_sentences="shipped" if is_short else "own",
        free=stages.free,
        costly=costly,
        policy=ProfilePolicy(action=sample.action, threshold=0, k=0),
        traffic=sample.traffic,
        measured={**sample.measured, **measured},
    )


async def _examples(sample: LabelledSample) -> dict[Place, LabelledFeatures]:
    recorders: dict[int, FeatureRecorder] = {}

    def recorder(again: Transcript) -> FeatureRecorder:
        evidence = inputs_of(again).free_evidence(sample.kind, has_features=sample.has_logprobs)
        return recorders.setdefault(id(again), FeatureRecorder(evidence))

    checked = await _checked(sample, sample.tuning, "Reading", "logprob", signal=recorder)
    # Where nothing can be generated, a profile must not override abstentions: nobody saw what would follow.
    ignored = {} if sample.runner or not sample.has_logprobs or sample.kind != "memory" else {"unsure": 0}
    return {
        (number, at): LabelledFeatures(
            reply.draw, features | ignored, reply.verdicts[at] == "right", claim.is_answer
        )
        for number, (reply, again) in enumerate(zip(sample.tuning, checked, strict=True))
        for at, (claim, features) in enumerate(recorders[id(again)].read if id(again) in recorders else ())
        if features is not None and reply.verdicts.get(at, "unscored") != "unscored"
    }


async def _confidences(
    sample: LabelledSample, name: MethodName, numbers: Sequence[int]
) -> dict[Place, float]:
    checked = await _checked(sample, [sample.tuning[number] for number in numbers], name, name)
    confidences = {
        (number, at): fragment.confidence
        for number, again in zip(numbers, checked, strict=True)
        if again and again.report and "budget_spent" not in again.report.notes  # or another signal stood in
        for at, fragment in enumerate(again.fragments)
        if fragment.confidence is not None
    }
    if numbers and not confidences:
        raise DataError(
            f"The signal `{name}` could not rate any reply. Run `demur ask --method {name}` to see why."
        )
    return confidences


async def rated_by(
    sample: LabelledSample, profile: Profile, replies: Sequence[LabelledReply], label: str
) -> list[RatedReply]:
    checked = await _checked(sample, replies, label, "profile", profile)
    return [
        RatedReply(reply, again, None if sample.runner else _first_resumed(again))
        for reply, again in zip(replies, checked, strict=True)
    ]


async def _checked(
    sample: LabelledSample,
    replies: Sequence[LabelledReply],
    label: str,
    method: MethodName,
    profile: Profile | None = None,
    signal: OpenSignal | None = None,
) -> list[Transcript | None]:
    runner = sample.runner
    opener = signal or (runner.guard.signal_for if runner else signal_for)

    async def check(reply: LabelledReply) -> Transcript | None:
        stored = reply.transcript
        return await check_again(stored, stored.plan.only_rating(method, profile), opener) if stored else None

    return await runner.each(label, check, replies) if runner else [await check(reply) for reply in replies]


def _first_resumed(checked: Transcript | None) -> int | None:
    fragments = enumerate(checked.fragments if checked else ())
    return next((at for at, fragment in fragments if fragment.claim.adapter_did == "resume"), None)


def _first_under_dial(checked: Transcript | None) -> int | None:
    """Where an adapter would stop at its own threshold."""
    for at, fragment in enumerate(checked.fragments if checked else ()):
        if checked and (unsure := fragment.claim.unsure) and unsure.confidence < checked.plan.policy.dial:
            return at
    return None


def _grid(tuning: Sequence[RatedReply], action: EnforcedAction) -> list[ProfilePolicy]:
    """Strictest first, with about as many claims between any two.

    k is 0, unless the reply so far tells something about a claim that its own confidence does not.
    """
    margins = {k: np.array([pair for reply in tuning for pair in reply.margins(k)]) for k in (0, *_KS)}
    scores = {k: auroc(pairs[:, 0], pairs[:, 1].astype(bool)) for k, pairs in margins.items()}
    best = max(_KS, key=scores.__getitem__)
    k = best if scores[best] - scores[0] >= _MIN_GAIN else 0
    levels = np.quantile(margins[k][:, 0], np.linspace(0, 1, _GRID_SIZE + 1)[1:])
    thresholds = sorted({0.0, *(np.floor(levels * 1e4) / 1e4).tolist()}, reverse=True)
    return [ProfilePolicy(action=action, threshold=threshold, k=k) for threshold in thresholds]


def _keeping(share: float, replies: Sequence[RatedReply], grid: Sequence[ProfilePolicy]) -> ProfilePolicy:
    def right_shown(some: Iterable[RatedReply], policy: ProfilePolicy) -> int:
        return sum(
            each.is_shown and each.verdict == "right" for reply in some for each in reply.under(policy)[0]
        )

    def wanted(some: Sequence[RatedReply]) -> float:
        # On top of an adapter, a profile is to show no more than the adapter does by itself.
        by_itself = (replace(reply, limit=_first_under_dial(reply.checked)) for reply in some)
        return share * (right_shown(by_itself, grid[-1]) or right_shown(some, grid[-1]))

    # Right answers to easy questions are so sure that, kept alone, they would make up the share.
    levels = (
        [each for each in replies if each.labelled.level == level]
        for level in {each.labelled.level for each in replies}
    )
    groups = [replies, *(some for some in levels if right_shown(some, grid[-1]) >= _FEWEST_RIGHT)]
    goals = [(some, wanted(some)) for some in groups]
    return next(policy for policy in grid if all(right_shown(some, policy) >= goal for some, goal in goals))
