"""The questions of a build, from files, an audit record or Demur's own: each with its domain and grader."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from demur.audit.capture import has_stand_ins
from demur.audit.folder import RecordFolder
from demur.audit.record import Record
from demur.calibration.questions import questions_by_level, unreal_questions
from demur.core.errors import ConfigError, DataError
from demur.core.messages import prompt_key
from demur.datasets.answers import PromptOptions
from demur.datasets.judges.aliases import telling_aliases
from demur.datasets.judges.panel import judge_of, require_judgeable
from demur.datasets.rows import JudgeName, Layout, Row, read_rows
from demur.halt.options import DOMAINS, LONG, Domain
from demur.text.passages import find_sources

_BY_JUDGE: dict[JudgeName, Domain] = {"code": "code", "math": "math"}
_LEFT_ONE_IN = 3  # of Demur's own questions, for `demur calibrate` to ask the adapter


class DomainRow(NamedTuple):
    row: Row
    domain: Domain
    has_judge: bool = True  # or else a profile or a label sheet grades it


@dataclass(frozen=True, slots=True)
class RowReader:
    """How the files are read."""

    layout: Layout
    limit: int | None
    judge: JudgeName | None
    has_judge_model: bool
    has_profile: bool
    runs_code: bool
    report: Callable[[str], None]

    def rows(self, path: Path, given: Domain | None) -> list[DomainRow]:
        rows = read_rows(path, self.layout, self.report, needs_truth=False)
        if ready := next((row for row in rows[: self.limit] if row.reply is not None), None):
            raise ConfigError(
                f"{path}: {ready.place} has a `reply`, and HALT samples its own. "
                "`--column reply=` ignores it."
            )
        has_answers = any(row.answer for row in rows if _is_on_passages(row, given))
        try:
            asked = [self._asked(row, given, has_answers=has_answers) for row in rows[: self.limit]]
            for domain in dict.fromkeys(each.domain for each in asked if each.domain != "chat"):
                if own := [each.row for each in asked if each.domain == domain and each.has_judge]:
                    require_judgeable(
                        own, self.judge, has_model=self.has_judge_model, runs_code=self.runs_code
                    )
        except DataError as error:
            raise DataError(f"{path}: {error.message}") from None
        return asked

    def recorded(self, path: Path) -> list[DomainRow]:
        """The distinct prompts of an audit record. The model answers them anew."""
        if not self.has_profile:
            raise ConfigError(f"{path}: an audit record has no references. Add --profile to grade it.")
        rows: dict[str, DomainRow] = {}
        for record in RecordFolder.open(path).records(Record, newest_first=True):
            if len(rows) == self.limit:
                break
            is_plain = all(turn["role"] not in ("tool", "function") for turn in record.messages)
            is_asked = record.messages[-1]["role"] == "user" and not record.is_raw
            if is_plain and is_asked and record.kind != "fields" and not has_stand_ins(record.messages):
                apart = [] if find_sources(record.messages).sources else record.passages
                row = Row(place=f"reply {record.id}", messages=record.messages, passages=apart)
                domain: Domain = "passages" if record.kind == "passages" else "facts"
                rows.setdefault(prompt_key(record.messages), DomainRow(row, domain, has_judge=False))
        if not rows:
            raise DataError(f"{path} has no chat that asks for text, so there is nothing to learn from.")
        return list(rows.values())

    def _asked(self, row: Row, given: Domain | None, *, has_answers: bool) -> DomainRow:
        domain = self._domain_of(row, given)
        if domain == "passages" and not row.answer and has_answers:
            return DomainRow(_unanswerable(row), domain)
        has_grader = bool(self.has_judge_model or row.judge or self.judge)
        has_truth = bool(row.answer or row.tests or row.judge == "steps" or (row.passages and has_grader))
        if domain in LONG and not (has_grader and has_truth):
            return DomainRow(row, domain, has_judge=False)
        if domain != "chat" and not has_truth:
            if not self.has_profile:
                raise DataError(
                    f"{row.place}: it has no `answer`. If the column has another name, add "
                    "--column answer=NAME. To have a profile grade the replies, add --profile."
                )
            return DomainRow(row, domain, has_judge=False)
        return DomainRow(self._with_judge(row, domain), domain)

    def _domain_of(self, row: Row, given: Domain | None) -> Domain:
        named = given or (row.domain or "").lower()
        if named in DOMAINS:
            return named
        if named:
            raise DataError(
                f"{row.place}: `domain` must be one of {', '.join(DOMAINS)}. "
                "`--column domain=` ignores that column."
            )
        if domain := _BY_JUDGE.get(judge_of(row, None, has_model=False)):
            return domain
        if row.passages:
            return "passages"
        if row.answer and not telling_aliases("", row.answer):
            raise DataError(
                f"{row.place}: it has no short `answer`, so its domain cannot be told. "
                f"Name it with --domain, which is one of {', '.join(DOMAINS)}."
            )
        return "facts"

    def _with_judge(self, row: Row, domain: Domain) -> Row:
        """The row with its domain's judge, unless the row or the user has named one."""
        usual: dict[Domain, JudgeName] = {"math": "math", "code": "code"}
        if self.has_judge_model and self.judge != "entailment":
            usual["medicine"] = "steps"
        overrules = domain in _BY_JUDGE.values() and self.judge == "entailment"  # which can judge neither
        if row.judge or (self.judge and not overrules):
            return row
        return row.model_copy(update={"judge": usual.get(domain)})


def own_rows(prompting: PromptOptions, limit: int | None) -> list[DomainRow]:
    """Demur's own questions, with the levels taking turns."""
    groups = [*questions_by_level().values(), unreal_questions()]
    questions = (each for each in chain(*zip_longest(*groups)) if each and each.draw % _LEFT_ONE_IN)
    rows = (each.row(prompting) for each in islice(questions, limit))
    return [DomainRow(row if row.answer else _unanswerable(row), "facts") for row in rows]


def _is_on_passages(row: Row, given: Domain | None) -> bool:
    named = given or row.domain
    return named.lower() == "passages" if named else bool(row.passages)


def _unanswerable(row: Row) -> Row:
    """The row, with every claim in a reply to it judged wrong."""
    return row.model_copy(update={"judge": "labels", "correct": False})
