"""A label sheet of the sampled claims that no judge graded, and its labels on their way back."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from demur.audit.labels import Label, rows_of_sheet, settled
from demur.audit.sheet import in_context, write_rows
from demur.core.errors import DataError
from demur.core.messages import last_user_text
from demur.datasets.judges.base import Verdict
from demur.halt.options import LONG
from demur.halt.samples import Piece, Sample, Sampled, exact_key

SHEET = "sheet.csv"
_VERDICTS: dict[Label, Verdict | None] = {
    "right": "right",
    "wrong": "wrong",
    "no claim": None,
    "can't tell": "unscored",
}


def open_rows(prompts: Sequence[Sampled]) -> list[list[str]]:
    """The sheet's rows. Nothing in them tells what a profile thought."""
    rows = {}
    for claim, prompt, sample, at in _claims(prompts):
        piece = sample.pieces[at]
        if piece.confidence is not None or (piece.verdict == "unscored" and prompt.domain in LONG):
            texts, reference = (
                [each.text for each in pieces] for pieces in (sample.pieces, prompt.reference)
            )
            question, text = last_user_text(prompt.messages), piece.text.strip()
            rows[claim] = [claim, question, in_context(texts, at, text), text, "".join(reference)]
    return list(rows.values())


def write_sheet(folder: Path, rows: Sequence[Sequence[str]]) -> bool:
    """Writes the folder's sheet, unless it has one, which someone may be labelling."""
    if is_new := not (folder / SHEET).exists():
        write_rows(folder / SHEET, rows)
    return is_new


def apply_labels(prompts: Sequence[Sampled], paths: Sequence[Path]) -> int:
    """Puts the sheets' labels in place of the samples' grades, and returns how many there were."""
    claims = list(_claims(prompts))
    known = {claim for claim, *_ in claims}
    opinions: dict[str, set[Label]] = defaultdict(set)
    for path in paths:
        for row, claim, labels in rows_of_sheet(path):
            if claim not in known:
                raise DataError(f"{path}: {row.place}: the id {claim!r} is of no sample in this build.")
            opinions[claim] |= labels
    if not (given := settled(opinions)):
        raise DataError(f"{paths[0]}: no row has a label.")
    for claim, _, sample, at in claims:
        if label := given.get(claim):
            sample.pieces[at] = Piece(sample.pieces[at].text, _VERDICTS[label], sample.pieces[at].lead)
    return len(given)


def _claims(prompts: Sequence[Sampled]) -> Iterator[tuple[str, Sampled, Sample, int]]:
    """Each fragment with its id, which is the same wherever a reply to the prompt starts alike."""
    for prompt in prompts:
        for sample in prompt.samples:
            digest = hashlib.sha256(exact_key(prompt.messages).encode())
            for at, piece in enumerate(sample.pieces):
                digest.update(piece.text.encode())
                yield f"s{digest.hexdigest()[:11]}", prompt, sample, at  # a letter first keeps it text
