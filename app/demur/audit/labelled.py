"""A draw's claims with their records, and their labels by people or by a judge model."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from demur.audit.betting import Outcome
from demur.audit.draws import Draw, draws_in
from demur.audit.finding import with_ids
from demur.audit.folder import Folder
from demur.audit.labels import Label, Labels, read_labels
from demur.audit.record import Record, Setup
from demur.audit.sheet import passage_for, question_of
from demur.config.settings import Settings
from demur.core.errors import ConfigError, DataError
from demur.core.prompts import Prompts
from demur.engines.fingerprint import is_identical
from demur.engines.protocol import Engine
from demur.grading.model import ModelJudge, open_judge_engine, opening_of_reply
from demur.policy.profile import Agreement

_AT_ONCE = 16


@dataclass(frozen=True, slots=True)
class LabelledClaim:
    id: str
    record: Record | None  # None if it has been erased
    fragment: int
    label: Label | None

    @property
    def outcome(self) -> Outcome:
        return self.label if self.record and self.label in ("right", "wrong") else "unknown"


@dataclass(frozen=True, slots=True)
class Labelled:
    draw: Draw
    claims: list[LabelledClaim]  # in the order of the draw, up to the last one with a label
    disputed: int
    judge: str = "the sheet's labels"
    agreement: Agreement | None = None

    def described(self) -> str:
        kinds = Counter("erased" if not claim.record else claim.label or "blank" for claim in self.claims)
        kinds["not reached"] = len(self.draw.claims) - len(self.claims)
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common() if count)
        disputed = f" People differ on {self.disputed}, which count as can't tell." * bool(self.disputed)
        return f"Of {len(self.draw.claims)} rows: {counts}.{disputed}"


async def labelled(folder: Folder, paths: Sequence[Path], settings: Settings) -> Labelled:
    labels = read_labels(paths, draws_in(folder))
    draw = labels.draw
    records = {record.key: record for record in with_ids(folder, {claim.reply for claim in draw.claims})}
    claims = [
        LabelledClaim(
            claim.id, records.get((claim.reply, claim.choice)), claim.fragment, labels.given.get(claim.id)
        )
        for claim in draw.claims
    ]
    sheet = Labelled(draw, claims, labels.disputed)
    if settings.judge_model:
        async with aclosing(open_judge_engine(settings)) as engine:
            await _refuse_own_judge(
                engine, settings.judge_model, [folder.setup(name) for name in draw.setups]
            )
            sheet = await _judged(sheet, labels, engine, settings)
    last = max((at for at, claim in enumerate(sheet.claims, 1) if claim.label), default=0)
    return replace(sheet, claims=sheet.claims[:last])


async def _refuse_own_judge(engine: Engine, judge: str, setups: Sequence[Setup]) -> None:
    """It would approve of its own mistakes."""
    for setup in setups:
        own = [setup.model, *filter(None, [setup.checker])]
        is_named_alike = judge in (setup.base_model, *(identity.name for identity in own))
        if is_named_alike or any([await is_identical(engine, judge, identity) for identity in own]):
            raise ConfigError(f"judge_model: {judge} wrote or checked these replies. Choose another model.")


async def _judged(sheet: Labelled, labels: Labels, engine: Engine, settings: Settings) -> Labelled:
    """A person's label stands. The judge has no say where it has nothing to go by."""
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
            "The judge could label no row. It needs a passage, or a column `reference` in the sheet."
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
