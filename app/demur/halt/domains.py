"""The kinds of question, which differ in how an answer is split and judged."""

import re

from demur.core.errors import DataError
from demur.grading.aliases import telling_aliases
from demur.grading.panel import judge_of
from demur.grading.rows import JudgeName, Row
from demur.halt.choices import DOMAINS, Domain

_BY_JUDGE: dict[JudgeName, Domain] = {"code": "code", "math": "math"}
_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")


def domain_of(row: Row, given: Domain | None) -> Domain:
    named = given or (row.domain or "").lower()
    if named != "chat":
        row.require_truth()
    if named in DOMAINS:
        return named
    if named:
        raise DataError(
            f"{row.place}: `domain` must be one of {', '.join(DOMAINS)}. "
            "`--column domain=` ignores that column."
        )
    if domain := _BY_JUDGE.get(judge_of(row, None, has_model=False)):
        return domain
    if not telling_aliases("", row.answer):
        raise DataError(
            f"{row.place}: it has no short `answer`, so its domain cannot be told. "
            f"Name it with --domain, which is one of {', '.join(DOMAINS)}."
        )
    return "facts"


def with_judge(row: Row, domain: Domain, wanted: JudgeName | None, *, has_model: bool) -> Row:
    """Where nobody has named a judge, the domain does."""
    if domain in ("biography", "medicine") and not (has_model or row.judge or wanted):
        raise DataError(f"{row.place}: {domain} is judged claim by claim, which needs --judge-model.")
    usual: dict[Domain, JudgeName] = {"math": "math", "code": "code"}
    if has_model and wanted != "entailment":
        usual["medicine"] = "steps"
    overrules = domain in _BY_JUDGE.values() and wanted == "entailment"  # which can judge neither
    if row.judge or (wanted and not overrules):
        return row
    return row.model_copy(update={"judge": usual.get(domain)})


def reference_of(row: Row, domain: Domain) -> str:
    """The ground truth, written as a reply. It is empty where there are only tests or passages."""
    text = row.answer[0].replace("\r\n", "\n") if row.answer else ""
    if domain == "facts":
        return text.split("|")[0].strip()
    if domain == "math":
        return re.sub(r"#### *(.+)", r"The answer is \1.", _CALCULATOR_NOTE.sub("", text))
    if domain == "code" and text and "```" not in text:
        return "```python\n" + re.sub(r"[ \t]+\n", "\n", text) + "\n```"
    return text
