"""From judged answers to a profile, with a certificate if one is asked for and earned."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from demur.audit.drift import Spread
from demur.audit.record import Setup
from demur.core.errors import DataError
from demur.core.messages import prompt_digest, system_prompt
from demur.engines.fingerprint import identify
from demur.evaluation import certificate
from demur.evaluation.answers import Answer, request_for
from demur.evaluation.confidence import MAX_TRIED, Drawn, fit_confidence
from demur.evaluation.goal import Goal, NotCertifiedError, require_telling, shared
from demur.evaluation.groups import draws_of
from demur.evaluation.methods import policy_for
from demur.evaluation.runner import Runner
from demur.evaluation.thresholds import RatedAnswers
from demur.grading.rows import Row
from demur.guard.plan import Plan
from demur.guard.trace import Trace
from demur.policy.calibration import sampling_of
from demur.policy.policy import Fitted, Policy
from demur.policy.profile import Certificate, Costly, Profile, Traffic
from demur.signals.asking import Spending
from demur.signals.protocol import Signal

TUNING_SHARE = 0.3


async def calibrate(runner: Runner, answers: Sequence[Answer], goal: Goal) -> Profile:
    answers = [answer.resumed or answer for answer in answers]  # a profile may overrule an abstention
    # A row that is there ten times is no more evidence than once.
    repeats = Counter(map(_content, answers))
    runner.left_out += Counter(repeat=len(answers) - len(repeats))
    answers = list({_content(answer): answer for answer in answers}.values())
    drawn = sorted(zip(draws_of(answers), answers, strict=True), key=lambda pair: (pair[0], pair[1].text))
    tuning = [pair for pair in drawn if not goal.max_error or pair[0] < TUNING_SHARE]
    profile = await _fitted(runner, tuning, answers, goal)
    rated = await _rated(
        runner, profile, tuning[: MAX_TRIED if profile.costly and not goal.max_error else None], "Tuning"
    )
    grid = rated.grid(profile.policy.model_copy(update={"k": rated.best_k(profile.policy)}))
    tallies = rated.tallies(grid)
    if not goal.max_error:
        right = (tallies.shown - tallies.wrong).sum(axis=1)
        # On top of an adapter, a profile is to show no more than the adapter does by itself.
        given = right[-1] - sum(map(_right_when_resumed, rated.answers)) or right[-1]
        at = int((right >= goal.keep * given).argmax())
        return _at(profile, grid[at], "tuning", rated)

    if not (held_out := drawn[len(tuning) :]):
        raise DataError("All rows share prompts or passages, so none is left to test a threshold on.")
    units = len({draw for draw, _ in held_out})
    trial = certificate.plan_trial(tallies, goal.max_error, goal.delta, units)
    test = await _rated(runner, profile, held_out, "Testing")
    test_tallies = test.tallies(grid)
    slack = sum(
        counted.slack(
            goal.max_error, trial.max_claims, [repeats[_content(answer)] for answer in part.answers]
        )
        for counted, part in ((tallies, rated), (test_tallies, test))
    )
    passing = certificate.loosest_passing(test_tallies, trial, goal.max_error, goal.delta, slack)
    if (
        passing is None
        and certificate.loosest_passing(test_tallies, trial, goal.max_error, goal.delta) is not None
    ):
        raise NotCertifiedError(
            f"{goal.refusal()}\nIt holds for distinct prompts, but not with each row counted as often as it "
            "comes: some frequent prompts get a wrong answer. `demur eval` shows which."
        )
    if passing is None:
        raise NotCertifiedError(goal.advice(tallies, trial, units, len(answers), "answers"))
    profile.certificate = Certificate(
        max_error=goal.max_error,
        delta=goal.delta,
        max_claims=trial.max_claims,
        answers=units,
        judge=_judges(runner, answers),
    )
    return _at(profile, grid[passing], "test", test)


def require_fit_for(rows: Sequence[Row], goal: Goal, *, own_replies: bool) -> None:
    """Before any model is loaded."""
    ready = [row for row in rows if row.reply is not None]
    if 0 < len(ready) < len(rows):
        raise DataError(
            f"{ready[0].place} has a `reply`, and other rows have none. A profile is fitted to one kind. "
            "`--column reply=` has them all generated."
        )
    if ready and goal.max_error and not own_replies:
        raise DataError(
            "The rows bring their own replies, and a certificate holds only for the model that wrote them. "
            "If the served model did, at this --temperature, add --own-replies."
        )


async def untrained_rows(runner: Runner, rows: Sequence[Row]) -> list[Row]:
    """An adapter does better on its training prompts than it will in service."""
    route, _ = await runner.guard.catalog.route(runner.asking.use)
    trained_on = runner.training_prompts(route.engine_model)
    requests = (request_for(row, runner.asking, {}, runner.prompts) for row in rows)
    kept = [
        row
        for row, asked in zip(rows, requests, strict=True)
        if prompt_digest(asked.messages) not in trained_on
    ]
    if not kept:
        raise DataError(f"{route.engine_model} was trained on every one of these prompts. Bring others.")
    runner.left_out += Counter({"the adapter was trained on them": len(rows) - len(kept)})
    return kept


def _right_when_resumed(answer: Answer) -> int:
    resumed = (
        at for at, claim in enumerate(answer.fragments) if claim.unsure and claim.unsure.did == "resume"
    )
    first = next(resumed, len(answer.fragments))
    return sum(verdict == "right" for at, verdict in answer.verdicts.items() if at >= first)


def _content(answer: Answer) -> tuple[str, str]:
    return repr(answer.request.messages), answer.text


async def _fitted(runner: Runner, tuning: Sequence[Drawn], answers: Sequence[Answer], goal: Goal) -> Profile:
    """With its threshold still to be chosen."""
    have_passages = all(answer.plan.passages for answer in answers)
    usual: list[Costly] = ["p_true", "consistency", "grounding"]
    candidates = usual[: 2 + have_passages] if goal.signals is None else goal.signals
    if "grounding" in candidates and not have_passages:
        raise DataError("The signal `grounding` needs passages in every row.")
    guard, model, checker = runner.guard, answers[0].plan.generation.model, runner.guard.settings.checker
    identity = require_telling(await identify(runner.engines.served, model))
    asked = require_telling(await identify(runner.engines.asked, checker)) if checker and candidates else None
    setup = Setup.of(guard, identity, asked)
    reads_logprobs = all(answer.has_logprobs or not answer.text for answer in answers)
    confidence = await fit_confidence(runner, tuning, candidates, setup, reads_logprobs=reads_logprobs)
    generations = [answer.plan.generation for answer in answers]
    action = (await policy_for(runner, "logprob")).action
    traffic = Traffic(
        system=shared([system_prompt(generation.messages) for generation in generations]),
        sampling=shared([sampling_of(generation.params) for generation in generations]),
    )
    counted = replace(confidence, measured={"answers": len(tuning)} | confidence.measured)
    return counted.profile(
        identity, Fitted.model_validate({"action": action, "threshold": 0, "k": 0}), traffic
    )


async def _rated(runner: Runner, profile: Profile, drawn: Sequence[Drawn], label: str) -> RatedAnswers:
    def signal(plan: Plan, spending: Spending) -> Signal:
        return runner.guard.signals.open(
            replace(plan, policy=Policy.default(profile.policy), profile=profile), spending
        )

    async def trace(answer: Answer) -> Trace:
        return await runner.trace(answer, "logprob", signal)

    answers = [answer for _, answer in drawn]
    return RatedAnswers(answers, await runner.each(label, trace, answers), [draw for draw, _ in drawn])


def _at(profile: Profile, fitted: Fitted, part: str, rated: RatedAnswers) -> Profile:
    outcomes, spread = rated.outcomes(fitted), Spread()
    for outcome in outcomes:
        scored = [shown.confidence for shown in outcome.fragments if shown.confidence is not None]
        spread.add(scored[: outcome.claims_read])
    claims = [shown for outcome in outcomes for shown in outcome.fragments if shown.verdict]
    counts = {
        verdict: {
            "all": sum(claim.verdict == verdict for claim in claims),
            "shown": sum(claim.verdict == verdict and not claim.withheld for claim in claims),
        }
        for verdict in ("right", "wrong", "unscored")
    }
    at_threshold = {"part": part, "answers": len(rated.answers), "claims": counts}
    measured = profile.measured | {"at_threshold": at_threshold}
    return profile.model_copy(update={"policy": fitted, "confidences": spread.stored(), "measured": measured})


def _judges(runner: Runner, answers: Sequence[Answer]) -> str:
    names = sorted({runner.panel.name_for(answer.row) for answer in answers})
    model = (
        runner.guard.settings.judge_model if {"model", "steps", "math", "entailment"} & set(names) else None
    )
    return ", ".join(names) + (f" ({model})" if model else "")
