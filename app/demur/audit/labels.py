"""Reads labelled sheets as people save them, and has a judge model fill in what they left."""

import asyncio
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal
from unicodedata import normalize

from demur.audit.draws import Draw, draws_in
from demur.audit.folder import RecordFolder
from demur.audit.query import with_ids
from demur.audit.record import ModelSnapshot, Record
from demur.audit.sheet import passage_for, question_of
from demur.config.settings import Settings
from demur.core.errors import ConfigError, DataError
from demur.core.prompts import Prompts
from demur.datasets.judges.base import Verdict
from demur.datasets.judges.model import ModelJudge, open_judge_engine, opening_of_reply
from demur.datasets.tables import TableRow, read_table
from demur.engines.base import Engine
from demur.engines.probes import is_identical
from demur.policy.profile import Agreement

log = logging.getLogger(__name__)

Label = Literal["right", "wrong", "no claim", "can't tell"]
_SPELLINGS: dict[Label, str] = {
    "right": "right, r, correct, true, t, yes, y, ok, 1, ✓, ✔, ✅, wahr, vrai, verdadero",
    "wrong": "wrong, w, incorrect, not correct, false, f, no, n, 0, -1, ✗, ✘, ❌, falsch, faux, falso",
    "no claim": "no claim, not a claim, no claims, nc, n/a, not applicable",
    "can't tell": "can't tell, cannot tell, ct, ?, unsure, not sure, uncertain, unknown, unclear, "
    "don't know, idk, skip, skipped, private, struck, redacted",
}
_IGNORED = re.compile(r"""[\s_'’‘`"“”./!\u0301\ufe0f\u200b]|(?<=[a-z])-(?=[a-z])""")
_LABELS = {_IGNORED.sub("", word): label for label, words in _SPELLINGS.items() for word in words.split(", ")}
_LABEL_COLUMN = re.compile(r"labels?(?:[\W_\d].*)?")  # and label_2, or "label (second opinion)"

_AT_ONCE = 16


@dataclass(frozen=True, slots=True)
class Labels:
    draw: Draw
    given: dict[str, Label]  # by the claim's id
    listed: Collection[str]  # the ids that are still in a sheet
    references: dict[str, str]
    disputed: int  # claims on which people differ, which count as "can't tell"


def read_labels(paths: Sequence[Path], draws: Sequence[Draw]) -> Labels:
    draw_of = {claim.id: draw for draw in draws for claim in draw.claims}
    opinions: dict[str, set[Label]] = defaultdict(set)
    references: dict[str, str] = {}
    draw = None
    for path in paths:
        for row, claim, labels in rows_of_sheet(path):
            if claim not in draw_of:
                raise DataError(
                    f"{path}: {row.place}: the id {claim!r} is in no sheet drawn from this record."
                )
            if draw_of[claim] is not (draw := draw or draw_of[claim]):
                raise DataError(
                    f"{path}: {row.place}: this row comes from another run of `demur audit sample` than the "
                    "rows before it. Only sheets made with --more can be combined."
                )
            opinions[claim] |= labels
            if reference := str(row.fields.get("reference") or "").strip():
                references[claim] = reference
    if not draw:
        raise DataError(f"{paths[0]}: it has no rows.")
    disputed = sum(len(labels - {"can't tell"}) > 1 for labels in opinions.values())
    return Labels(draw, settled(opinions), set(opinions), references, disputed)


def rows_of_sheet(path: Path) -> Iterator[tuple[TableRow, str, set[Label]]]:
    """Each row, with its claim's id and its labels."""
    try:
        rows, note = read_table(path, ["id"], "and the others that it was drawn with", is_sheet=True)
        if note:
            log.info("%s: %s", path, note)
        for row in rows:
            labels, claim = _labels_in(row), str(row.fields.get("id") or "").strip(" \t\xa0'").lower()
            if claim or labels:  # or else it is a note under the table
                yield row, claim, labels
    except DataError as error:
        raise DataError(f"{path}: {error.message}") from None


def settled(opinions: Mapping[str, set[Label]]) -> dict[str, Label]:
    """One label for each claim that has any. Whoever could tell overrules one who could not."""
    firm = {claim: labels - {"can't tell"} or labels for claim, labels in opinions.items() if labels}
    return {claim: min(each) if len(each) == 1 else "can't tell" for claim, each in firm.items()}


def _labels_in(row: TableRow) -> set[Label]:
    cells = [cell for name, cell in row.fields.items() if _LABEL_COLUMN.fullmatch(name)]
    if not cells:
        raise DataError(f"{row.place}: it has no column `label`.")
    labels = set()
    for text in (str(cell).strip() for cell in cells if cell is not None):
        if text and not (
            label := _LABELS.get(_IGNORED.sub("", normalize("NFKC", text).casefold().removesuffix(".0")))
        ):
            raise DataError(f"{row.place}: the label {text[:40]!r} is none of: {', '.join(_SPELLINGS)}.")
        labels |= {label} if text and label else set()
    return labels


@dataclass(frozen=True, slots=True)
class LabelledClaim:
    id: str
    record: Record | None  # None if it has been erased
    fragment: int
    label: Label | None

    @property
    def verdict(self) -> Verdict:
        return self.label if self.record and self.label in ("right", "wrong") else "unscored"


@dataclass(frozen=True, slots=True)
class LabelledSheet:
    draw: Draw
    claims: list[LabelledClaim]  # in the order of the draw, up to the last one with a label
    disputed: int
    judge: str = "the sheet's labels"
    agreement: Agreement | None = None

    def described(self) -> str:
        kinds = Counter("erased" if not claim.record else claim.label or "blank" for claim in self.claims)
        kinds["not reached"] = len(self.draw.claims) - len(self.claims)
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common() if count)
        disputed = f" Labels conflict on {self.disputed}, which count as can't tell." if self.disputed else ""
        return f"Of {len(self.draw.claims)} rows: {counts}.{disputed}"


async def labelled(folder: RecordFolder, paths: Sequence[Path], settings: Settings) -> LabelledSheet:
    labels = read_labels(paths, draws_in(folder))
    draw = labels.draw
    records = {record.key: record for record in with_ids(folder, {claim.reply for claim in draw.claims})}
    claims = [
        LabelledClaim(
            claim.id, records.get((claim.reply, claim.choice)), claim.fragment, labels.given.get(claim.id)
        )
        for claim in draw.claims
    ]
    sheet = LabelledSheet(draw, claims, labels.disputed)
    if settings.judge_model:
        async with aclosing(open_judge_engine(settings)) as engine:
            await _refuse_own_judge(
                engine, settings.judge_model, [folder.setup(name) for name in draw.setups]
            )
            sheet = await _judged(sheet, labels, engine, settings)
    last = max((at for at, claim in enumerate(sheet.claims, 1) if claim.label), default=0)
    return replace(sheet, claims=sheet.claims[:last])


async def _refuse_own_judge(engine: Engine, judge: str, setups: Sequence[ModelSnapshot]) -> None:
    """Refuses a judge that wrote or checked the replies, since it would approve of its own mistakes."""
    for setup in setups:
        own = [setup.model, *filter(None, [setup.checker])]
        is_named_alike = judge in (setup.base_model, *(identity.name for identity in own))
        if is_named_alike or any([await is_identical(engine, judge, identity) for identity in own]):
            raise ConfigError(f"judge_model: {judge} wrote or checked these replies. Choose another model.")


async def _judged(sheet: LabelledSheet, labels: Labels, engine: Engine, settings: Settings) -> LabelledSheet:
    """Has the judge label the blank rows that have a reference or a passage. A person's label stands."""
    assert settings.judge_model
    judge = ModelJudge(partial(opening_of_reply, engine, settings.judge_model), Prompts(settings.prompts))
    slots = asyncio.Semaphore(_AT_ONCE)

    async def verdict(claim: LabelledClaim) -> Label | None:
        if claim.id not in labels.listed or claim.label in ("can't tell", "no claim"):
            return None  # it may have been struck for privacy
        if not claim.record or (fragment := claim.record.fragments[claim.fragment]).confidence is None:
            return None
        if not (reference := labels.references.get(claim.id) or passage_for(claim.record, fragment.text)):
            return None
        async with slots:
            found = await judge.verdict(question_of(claim.record), [reference], fragment.text)
        return None if found == "unscored" else found

    pairs = list(zip(sheet.claims, await asyncio.gather(*map(verdict, sheet.claims)), strict=True))
    if not any(found for _, found in pairs):
        if labels.given:
            return sheet
        raise DataError(
            "The judge could not label any row. It needs a passage, or a column `reference` in the sheet."
        )
    by_judge = sum(bool(found and not claim.label) for claim, found in pairs)
    both = [(claim.label, found) for claim, found in pairs if found and claim.label in ("right", "wrong")]
    return replace(
        sheet,
        claims=[replace(claim, label=claim.label or found) for claim, found in pairs],
        judge=f"{settings.judge_model} on {by_judge} rows, and the sheet's labels on {len(labels.given)}",
        agreement=_agreement(both) if both else None,
    )


def _agreement(pairs: Sequence[tuple[Label | None, Label]]) -> Agreement:
    share = sum(theirs == its for theirs, its in pairs) / len(pairs)
    people, model = (sum(pair[side] == "right" for pair in pairs) / len(pairs) for side in (0, 1))
    by_chance = people * model + (1 - people) * (1 - model)
    kappa = round((share - by_chance) / (1 - by_chance), 3) if by_chance < 1 else None
    missed = pairs.count(("wrong", "right"))
    return Agreement(claims=len(pairs), share=round(share, 3), kappa=kappa, wrong_judged_right=missed)
