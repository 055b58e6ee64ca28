"""The report: one HTML file that needs no network."""

from itertools import cycle, product

from jinja2 import Environment, PackageLoader, StrictUndefined

from demur.evaluation.results import MethodResult, Results
from demur.evaluation.table import COLUMN_SETS, PAPER_COLUMN_SETS, cell, notes

# Okabe and Ito's, which people with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4fa3", "#777777")
_DASHES = ("none", "8 3", "2 3")


def render_page(results: Results) -> str:
    environment = Environment(
        loader=PackageLoader("demur.evaluation", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    curves = [method for method in results.methods if method.draws_a_curve and method.measures.reliability]
    return environment.get_template("report.html").render(
        results=results,
        direct=results.methods[0],
        headline=_headline(results),
        columns=[column for columns in COLUMN_SETS for column in columns],
        paper_columns=[column for columns in PAPER_COLUMN_SETS for column in columns],
        cell=cell,
        notes=list(notes(results)),
        curves=[
            (method, colour, dashes)
            for method, (dashes, colour) in zip(curves, cycle(product(_DASHES, _COLOURS)))
        ],
        answers=[answer.model_dump(exclude_defaults=True) for answer in results.answers],
    )


def _headline(results: Results) -> MethodResult | None:
    """The first of ours that ran on every answer: the default, not the luckiest."""
    model = results.models[:2][-1].name  # beside its base model, an adapter is what was asked about
    ours = (method for method in results.methods if method.family == "ours" and method.model == model)
    complete = (method for method in ours if method.answers == len(results.answers))
    return next((method for method in complete if method.measures.error and method.measures.right_kept), None)
