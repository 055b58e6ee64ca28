"""Grades a calculation by its result, and finds the first wrong step of one that misses it."""

import re
from collections.abc import Sequence

from math_verify import parse, verify

from demur.grading.aliases import words
from demur.grading.calculations import keeps_to, marked_results
from demur.grading.rows import Row
from demur.grading.verdicts import Judge, Verdicts, claims_among, text_of, wrong_from
from demur.text.claims import Claim

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_CONSTANTS = frozenset(("0", "1", "2", "100"))  # that a solution can use without being given them


class MathJudge:
    def __init__(self, steps: Judge | None) -> None:
        self._steps = steps

    async def grade(self, row: Row, question: str, fragments: Sequence[Claim]) -> Verdicts:
        steps = claims_among(fragments)
        expected = [result for reference in row.answer if (result := parse(_result_of(reference)))]
        if not (steps and expected and (given := parse(text_of(fragments)))):
            return {}
        if any(verify(result, given) for result in expected):
            return wrong_from(steps, None)
        conclusion = _numbers(fragments[steps[-1]].fragment.text.rpartition("=")[2])
        if any(
            verify(result, parse(number)) for result in expected for number in conclusion - _numbers(question)
        ):
            return {}  # as in "540 metres in 3 days", where the last number need not be the result
        if self._steps:
            located = await self._steps.grade(row, question, fragments)
        else:
            located = _by_solution(steps, fragments, question, row.answer[0])
        # The result is wrong, whatever the search found.
        return located if "wrong" in located.values() else {steps[-1]: "wrong"}


def _result_of(reference: str) -> str:
    result = reference.rpartition("####")[2].strip()
    is_formula = not re.search(r"\$|\\boxed|\\[(\[]|(?<![\\a-zA-Z])[a-zA-Z]{3}", result)
    return f"${result}$" if is_formula else result


def _by_solution(steps: list[int], fragments: Sequence[Claim], question: str, solution: str) -> Verdicts:
    """A worked solution has every number on the way. The first step with another has left that way."""
    if len(_numbers(solution)) < 2:
        return {}
    known, marked = _CONSTANTS | _numbers(question) | _numbers(solution), marked_results(solution)
    for at in steps:
        fragment = fragments[at].fragment
        text = re.sub(r"(?i)\bstep \d+", "", fragment.text[fragment.lead :])
        if _numbers(text) - known or (marked and not keeps_to(text, marked)):
            return wrong_from(steps, at)
    # Each calculation was one of the solution's, so the fault is in stopping there.
    return wrong_from(steps, steps[-1]) if marked else {}


def _numbers(text: str) -> set[str]:
    return set(_NUMBER.findall(" ".join(words(text))))
