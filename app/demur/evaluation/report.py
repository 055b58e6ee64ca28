"""The results in words and tables, for the terminal and the page."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from demur.calibration.ranking import RIGHT_KEPT
from demur.evaluation.measures import Estimate, Tradeoff
from demur.evaluation.results import MethodResult, Results


class Column(NamedTuple):
    measure: str
    title: str
    style: str  # for `format`
    meaning: str


COLUMN_SETS = (
    (
        Column("error", "Error", ".0%", "The share of the shown claims that is wrong."),
        Column(
            "right_kept",
            "Right kept",
            ".0%",
            "The share of the base model's right claims that is shown.",
        ),
        Column("precision", "Precision", ".0%", "The share of the withheld claims that is wrong."),
        Column("recall", "Recall", ".0%", "The share of the wrong claims that is withheld."),
    ),
    (
        Column(
            "auroc",
            "AUROC",
            ".2f",
            "How often a right claim has more confidence than a wrong one. 0.5 is chance, and 1 is perfect.",
        ),
        Column(
            "wrong_cut",
            "Wrong cut",
            ".0%",
            f"Wrong claims withheld when {RIGHT_KEPT:.0%} of right ones are kept.",
        ),
        Column(
            "calibration_error",
            "Calibration error",
            ".3f",
            "The mean gap between confidence and being right.",
        ),
    ),
    (
        Column("calls", "Calls", ".1f", "Further calls for each answer."),
        Column("tokens", "Tokens", ".0f", "Tokens read and written by those calls, for each answer."),
    ),
)


PAPER_COLUMN_SETS = (
    (
        Column("correctness", "Correctness", ".0%", "The share of the shown claims that is right."),
        Column(
            "completeness_all",
            "Complete, all",
            ".0%",
            "Right claims shown, as a share of a full answer's claims.",
        ),
        Column("completeness_capable", "Complete, capable", ".0%", "The same as Right kept."),
    ),
    (
        Column("f1_all", "F1, all", ".2f", "The harmonic mean of Correctness and 'Complete, all'."),
        Column("f1_capable", "F1, capable", ".2f", "The same with 'Complete, capable', capped at 100%."),
    ),
    tuple(
        Column(
            f"correctness_at_{share}",
            f"Correct at {share}% kept",
            ".0%",
            f"Correctness at the threshold that makes Right kept {share}%.",
        )
        for share in (25, 50, 75)
    ),
)


def cell(measures: Tradeoff, column: Column) -> tuple[str, str]:
    """The value and its interval."""
    return _with_interval(getattr(measures, column.measure), column.style)


def _percent(estimate: Estimate | None) -> str:
    return " ".join(_with_interval(estimate, ".0%")).strip()


def _with_interval(estimate: Estimate | None, style: str) -> tuple[str, str]:
    if estimate is None:
        return "–", ""
    value, low, high = (format(number, style) for number in (estimate.value, estimate.low, estimate.high))
    if estimate.low == estimate.high:
        return value, ""
    return value, f"({low.removesuffix('%')}–{high.removesuffix('%')})"


def notes(results: Results) -> Iterator[str]:
    claims = ", ".join(
        f"{results.claims.get(verdict, 0)} {verdict}" for verdict in ("right", "wrong", "unscored")
    )
    yield (
        f"Claims in {len(results.answers)} answers: {claims}, judged by {' and '.join(results.judges)}. "
        "Unscored claims are left out. Intervals are 95%."
    )
    if "model" in results.judges and not results.claims.get("wrong"):
        yield "The judge found no claim wrong. Small models say yes to anything: read some of its verdicts."
    for why, count in results.left_out.items():
        yield f"Left out: {count} of {results.rows} rows ({why})."
    for model in results.models:
        if model.trained_on:
            yield f"{model.name} was trained on {model.trained_on} of these prompts, which flatters it."
        if model.abstains:
            share, probability = (
                _percent(estimate) for estimate in (model.abstains, model.probability_of_abstaining)
            )
            yield (
                f"By itself, {model.name} abstains in {share} of its replies. "
                f"Its mean probability of abstaining at the start of a reply is {probability}."
            )
    for method in results.methods:
        if method.answers < len(results.answers):
            yield f"{method.label} could run on only {method.answers} answers."
        if method.failed:
            yield f"{method.label} could not check {method.failed} answers, which count as withheld."
    if coins := [method.label for method in results.methods if method.draws_a_curve and _is_a_coin(method)]:
        yield f"May be no better than chance: {', '.join(coins)}."
    for why in dict.fromkeys(results.not_run.values()):
        names = (name for name, reason in results.not_run.items() if reason == why)
        yield f"Not run, because {why}: {', '.join(names)}."


def _is_a_coin(method: MethodResult) -> bool:
    return method.measures.auroc is not None and method.measures.auroc.low <= 0.5


def headline_of(results: Results) -> MethodResult | None:
    """The first of Demur's methods that ran on every answer: the default, not the luckiest."""
    model = results.models[:2][-1].name  # beside its base model, an adapter is what was asked about
    ours = (method for method in results.methods if method.family == "ours" and method.model == model)
    complete = (method for method in ours if method.answers == len(results.answers))
    # Where every row has passages, the default is not `logprob`.
    return min(complete, key=lambda method: method.name not in ("profile", "support"), default=None)


class Advice(NamedTuple):
    words: str
    lines: str = ""  # for demur.toml


def advice(method: MethodResult) -> Advice:
    """Which threshold to serve the method with, or why there is no telling."""
    chosen = method.recommendation
    assert chosen
    if chosen.threshold is None:
        return Advice(f"No threshold is recommended for {method.label}: {chosen.why_none}.")
    row = next(row for row in method.thresholds if row.threshold == chosen.threshold)
    error, kept = (_percent(each) for each in (row.error, row.right_kept))
    words = (
        f"For {method.label}, use a threshold of {chosen.threshold:g}. "
        f"Then {error} of the shown claims are wrong, and {kept} of the right ones are kept."
    )
    if method.name == "profile":
        words += " A profile's certificate holds only at the threshold that it was fitted with."
    place = f"in the table of the model {chosen.named_model} in" if chosen.named_model else "at the top of"
    lines = (f"{key} = {json.dumps(value)}" for key, value in chosen.settings.items())
    return Advice(f"{words} Put this {place} demur.toml:", "\n".join(lines))


class EscalationTable(NamedTuple):
    words: str
    titles: tuple[str, ...]
    rows: list[tuple[str, ...]]


def escalation_table(method: MethodResult) -> EscalationTable:
    escalation = method.escalation
    assert escalation
    named = [(f"{row.share:.0%}", row) for row in escalation.by_share]
    named.append((f"{escalation.at_threshold.share:.0%} (this run)", escalation.at_threshold))
    return EscalationTable(
        f"Escalating to {escalation.fallback}, least confident first by {method.label}. An answer is right "
        "if it has a right claim and no wrong one, before any masking. Added tokens are those read and "
        f"written, averaged over all answers. {method.model} and its check take "
        f"{escalation.first_tokens:.0f} tokens by themselves.",
        ("Escalated", "Right answers", "At random", "Gain in points", "Added tokens"),
        [
            (
                name,
                _percent(row.right),
                f"{row.at_random:.0%}",
                _in_points(row.gain),
                f"{row.tokens:.0f}",
            )
            for name, row in named
        ],
    )


def _in_points(gain: Estimate | None) -> str:
    if gain is None or gain.low == gain.high:
        return "–"
    return f"{100 * gain.value:+z.1f} ({100 * gain.low:z.1f} to {100 * gain.high:z.1f})"


def escalated_of(results: Results) -> list[MethodResult]:
    """The methods that were tried with a fallback, the headline first."""
    headline = headline_of(results)
    return sorted((m for m in results.methods if m.escalation), key=lambda m: m is not headline)
