"""Takes the verdicts from the labels that come with a ready-made reply."""

from collections.abc import Sequence

from demur.grading.rows import Row
from demur.grading.verdicts import Verdicts, claims_among, text_of
from demur.text.claims import Claim
from demur.text.words import has_text


class LabelJudge:
    async def grade(self, row: Row, question: str, fragments: Sequence[Claim]) -> Verdicts:
        if not row.has_labels:
            return {}
        if not row.wrong:
            return dict.fromkeys(claims_among(fragments), "wrong" if row.correct is False else "right")
        verdicts: Verdicts = dict.fromkeys(claims_among(fragments), "right")
        start = len(row.reply or "") - len(text_of(fragments))  # past a <think> block
        for at, claim in enumerate(fragments):
            end = start + len(claim.fragment.text.rstrip())
            is_hit = any(begin < end and start < stop for begin, stop in row.wrong_stretches())
            if is_hit and (claim.spans or has_text(claim.words)):  # even where Demur sees no claim
                verdicts[at] = "wrong"
            start += len(claim.fragment.text)
        return verdicts
