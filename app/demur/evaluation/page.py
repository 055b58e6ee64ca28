"""The results as one HTML file that needs no network."""

from itertools import cycle, product

from jinja2 import Environment, PackageLoader, StrictUndefined

from demur.evaluation.report import (
    COLUMN_SETS,
    PAPER_COLUMN_SETS,
    advice,
    cell,
    escalated_of,
    escalation_table,
    headline_of,
    notes,
)
from demur.evaluation.results import MethodResult, Results
from demur.evaluation.thresholds import LEAST_KEPT, AtThreshold

# Okabe and Ito's, which people with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4fa3", "#777777")
_DASHES = ("none", "8 3", "2 3")
_LABEL_GAP = 0.13  # of a chart's width, which leaves room for a label on a phone

_METHOD_MEANINGS = {
    "direct": "The reply as it is, unchecked.",
    "profile": "A confidence that was fitted to labelled answers.",
    "unsure": "A HALT adapter's own doubt.",
    "logprob": "How likely the model found its own words.",
    "support": "Whether the request's passages contain the claim.",
    "taa": "The model rates its own claims.",
    "p_true": "A model is asked whether the claim is true.",
    "consistency": "Whether other samples of the reply agree.",
    "grounding": "A model is asked whether the passages support the claim.",
    "self_refine": "The model criticises its reply and rewrites it.",
    **{f"filter_{p}": f"Masks every token less likely than {p}." for p in (0.5, 0.7, 0.9)},
    **{f"taa_fixed_{p}": f"taa, with the threshold fixed at {p}." for p in (0.5, 0.9)},
    "taa_no_reasoning": "taa, with no reason given before a rating.",
    "taa_equation_3": "taa, with a threshold of 1 minus the reply's uncertainty.",
    "taa_section_4.4": "taa_equation_3, adjusted by the first five confidences.",
}


def render_page(results: Results) -> str:
    environment = Environment(
        loader=PackageLoader("demur.evaluation", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.globals.update(cell=cell, advice=advice, table_rows=_table_rows, spaced=_spaced)
    curves = [method for method in results.methods if method.draws_a_curve and method.measures.reliability]
    headline = headline_of(results)
    return environment.get_template("report.html").render(
        results=results,
        direct=results.methods[0],
        headline=headline,
        tunable=sorted((m for m in results.methods if m.thresholds), key=lambda m: m is not headline),
        escalated=[(method, escalation_table(method)) for method in escalated_of(results)],
        least_kept=LEAST_KEPT,
        meanings=_METHOD_MEANINGS,
        columns={column.measure: column for columns in COLUMN_SETS for column in columns},
        paper_columns=[column for columns in PAPER_COLUMN_SETS for column in columns],
        notes=list(notes(results)),
        curves=[
            (method, colour, dashes)
            for method, (dashes, colour) in zip(curves, cycle(product(_DASHES, _COLOURS)))
        ],
        answers=[answer.model_dump(exclude_defaults=True) for answer in results.answers],
    )


def _table_rows(method: MethodResult) -> list[tuple[AtThreshold, list[str]]]:
    """Each tenth, and the thresholds that have a name, with those names."""
    recommended = method.recommendation.threshold if method.recommendation else None
    rows = []
    for row in method.thresholds:
        # A profile's sections have thresholds of their own, which no one row stands for.
        is_own = row.threshold == method.threshold and row.shown == method.measures.shown
        names = ["this run"] * is_own + ["recommended"] * (row.threshold == recommended)
        if names or row.threshold == round(row.threshold, 1):
            rows.append((row, names))
    return rows


def _spaced(rows: list[AtThreshold], across: str, width: float) -> list[tuple[AtThreshold, bool]]:
    """The thresholds that have a place on a chart, and whether there is room to write each beside it."""
    placed, last = [], float("inf")
    for row in rows:
        if row.error and (estimate := getattr(row, across)):
            has_room = abs(last - estimate.value) >= _LABEL_GAP * width
            last = estimate.value if has_room else last
            placed.append((row, has_room))
    return placed
