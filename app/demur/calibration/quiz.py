"""Fits a profile with no file: asks Demur's own questions, most at the levels that the model half knows."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from demur.calibration.calibrate import MAX_TRIED, calibrate, rated_by
from demur.calibration.fit import MIN_CLAIMS
from demur.calibration.questions import LEVELS, Question, questions_by_level, unreal_questions
from demur.calibration.sample import Goal, LabelledReply, RatedReply
from demur.calibration.sources import sample_of_answers
from demur.core.errors import DataError
from demur.core.messages import JsonObject, last_user_text
from demur.datasets.answers import Answer
from demur.datasets.judges.aliases import is_echo
from demur.datasets.judges.base import Verdict, claims_among
from demur.datasets.runner import Runner
from demur.policy.policy import ProfilePolicy
from demur.policy.profile import Profile

QUESTIONS = 1000
MIN_QUESTIONS = 50
_UNREAL_SHARE = 0.06
_FIRST_SHARE = 0.2  # of the real questions, spread evenly over the levels
_KEPT_SHARES = (0.95, 0.9, 0.8, 0.7, 0.6, 0.5)  # of the right answers, by the thresholds in the table

_REFUSAL = re.compile(
    r"""\b(?: no\ (?:such|known|record|information|evidence|widely|well-known|reliable|historical)
      | there\ (?:is|was|are|were)\ no | never\ existed
      | (?:is|be)\ (?:an?\ )?(?:fictional|fictitious|made.up)
      | unaware | unfamiliar | unable\ to | unknown | non-?existent
      | (?:not|\w+n['’]t|cannot)\ (?:\w+\ ){0,3}?
        (?:exist|know|known|aware|familiar|find|verify|identify|real|recogni[sz]ed?|information|records?)
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)


async def calibrate_by_quiz(runner: Runner, limit: int | None, goal: Goal) -> Profile:
    total = min(limit or QUESTIONS, QUESTIONS)
    unreal = unreal_questions()[: round(total * _UNREAL_SHARE)]
    answers, asked = await _real_answers(runner, total - len(unreal))
    sample = await sample_of_answers(runner, "memory", answers, goal)
    # Demur's system prompt only keeps the answers short. One that the user gave is their traffic's.
    system = sample.traffic.system if runner.prompting.system else None
    traffic = sample.traffic.model_copy(update={"system": system, "own_questions": True})
    levels = {each.question: each.level for own in questions_by_level().values() for each in own}
    tuning = [
        replace(reply, level=levels[last_user_text(reply.transcript.plan.request.messages)])
        for reply in sample.tuning
        if reply.transcript
    ]
    profile = await calibrate([replace(sample, traffic=traffic, tuning=tuning)], goal)

    # Things that do not exist are only counted. All wrong and oddly named, they would teach a fit that
    # a rare name is a wrong one.
    made_up = [reply for answer in await _ask(runner, unreal) if (reply := _made_up(answer))]
    real = await rated_by(sample, profile, sample.tuning[: MAX_TRIED if profile.costly else None], "Counting")
    invented = await rated_by(sample, profile, made_up, "Counting")
    profile.measured["own_questions"] = {
        "asked_by_level": asked,
        "unreal": {"asked": len(unreal), "answered": len(made_up)},
        "thresholds": [
            {
                "threshold": policy.threshold,
                "right": _withheld(real, "right", policy),
                "wrong": _withheld(real, "wrong", policy),
                "unreal": _withheld(invented, "wrong", policy),
            }
            for policy in _alternatives(profile.policy, real)
        ],
    }
    return profile


async def _real_answers(runner: Runner, total: int) -> tuple[list[Answer], list[int]]:
    """The judged answers of both rounds, and how many questions each level gave."""
    trained_on = runner.training_prompts((await runner.target()).model)
    pool = {
        level: [each for each in questions if each.digest not in trained_on]
        for level, questions in questions_by_level().items()
    }
    first = round(total * _FIRST_SHARE / len(LEVELS))
    levels = {each.question: level for level in LEVELS for each in pool[level][:first]}
    answers = await _ask(runner, [each for level in LEVELS for each in pool[level][:first]])
    verdicts = {level: Counter[Verdict]() for level in LEVELS}
    for answer in answers:
        verdicts[levels[answer.row.question or ""]].update((answer.resumed or answer).verdicts.values())
    _require_scored(answers, 1)

    counts = shares_of_levels(verdicts, {level: len(pool[level]) for level in LEVELS}, first, total)
    answers += await _ask(runner, [each for level in LEVELS for each in pool[level][first : counts[level]]])
    _require_scored(answers, MIN_CLAIMS)
    return answers, list(counts.values())


def shares_of_levels(
    verdicts: Mapping[int, Counter[Verdict]], sizes: Mapping[int, int], first: int, total: int
) -> dict[int, int]:
    """How many questions each level gives in all. One where the model is right half the time gives most."""
    weights = {}
    for level, seen in verdicts.items():
        # A refusal counts as not knowing.
        right = (seen["right"] + 1) / (max(first, seen["right"] + seen["wrong"]) + 2)
        weights[level] = (right * (1 - right)) ** 2
    counts = dict.fromkeys(verdicts, first)
    for _ in range(min(total, sum(sizes.values())) - sum(counts.values())):
        unspent = (level for level in counts if counts[level] < sizes[level])
        counts[max(unspent, key=lambda level: weights[level] / (counts[level] + 1))] += 1
    return counts


async def _ask(runner: Runner, questions: Sequence[Question]) -> list[Answer]:
    return await runner.answers([each.row(runner.prompting) for each in questions], may_all_be_unscored=True)


def _require_scored(answers: Sequence[Answer], fewest: int) -> None:
    scored = sum(bool({"right", "wrong"} & {*(each.resumed or each).verdicts.values()}) for each in answers)
    if scored < fewest:
        raise DataError(
            f"Only {scored} of the model's {len(answers)} replies gave an answer: too few for a fit. "
            "If it reasons before it answers, raise --max-tokens. `demur ask` shows what it says."
        )


def is_refusal(reply: str) -> bool:
    """Whether the reply says that the model does not know the thing, or that there is none."""
    return bool(_REFUSAL.search(reply))


def _made_up(answer: Answer) -> LabelledReply | None:
    """The reply on a thing that does not exist, with its answer as wrong. None if it gives no answer."""
    claims = claims_among(answer.fragments)
    if not claims or is_refusal(answer.text) or is_echo(answer.text, answer.question):
        return None
    at = next((at for at in claims if answer.fragments[at].is_answer), claims[0])
    return LabelledReply(answer.transcript, {at: "wrong"})


def _alternatives(chosen: ProfilePolicy, replies: Sequence[RatedReply]) -> list[ProfilePolicy]:
    """The chosen policy among stricter and looser ones, loosest first."""
    margins = [margin for reply in replies for margin, is_right in reply.margins(chosen.k) if is_right]
    lost = [1 - share for share in _KEPT_SHARES]
    levels = np.quantile(margins, lost).tolist() if margins else []
    # With the digits that are printed, so that --threshold gives what a row shows.
    others = {float(f"{level:.3g}") for level in levels} - {float(f"{chosen.threshold:.3g}")}
    return [chosen.model_copy(update={"threshold": each}) for each in sorted({chosen.threshold, *others})]


def _withheld(replies: Sequence[RatedReply], verdict: Verdict, policy: ProfilePolicy) -> JsonObject:
    shown = [each.is_shown for reply in replies for each in reply.under(policy)[0] if each.verdict == verdict]
    return {"withheld": shown.count(False), "of": len(shown)}
