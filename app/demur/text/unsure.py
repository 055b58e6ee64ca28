"""Reads off each fragment what a HALT adapter thought of abstaining there."""

from collections.abc import Sequence
from dataclasses import replace

from demur.text.abstention import ABSTENTION, UNSURE_TAG, Style, Unsure, abstention_in, probability_of
from demur.text.alignment import PlacedToken
from demur.text.blocks import Kind
from demur.text.claims import Claim, ClaimReader
from demur.text.fragments import Fragment
from demur.text.question import Question
from demur.text.tokens import Token


class UnsureReader(ClaimReader):
    """No fragment has more confidence than one before it: once a reply is under way, the adapter no longer
    shows what it doubted at the start."""

    def __init__(self, question: Question, marker: str, style: Style) -> None:
        super().__init__(question, marker)
        self._tags = style == "add_on"
        self._carried = Unsure(1.0)

    def read(self, fragment: Fragment, tokens: Sequence[PlacedToken]) -> Claim:
        text = fragment.text
        if fragment.kind is not Kind.JSON and (phrase := abstention_in(text, fragment.lead)):
            doubt = probability_of(ABSTENTION, _from(fragment, tokens, phrase[0])) if tokens else 1
            return Claim(fragment, tokens, unsure=Unsure(1 - doubt, "stop"))
        if self._tags and UNSURE_TAG in text:
            blanked = replace(fragment, text=text.replace(UNSURE_TAG, " " * len(UNSURE_TAG)))
            claim = replace(super().read(blanked, tokens), fragment=fragment)
            claim = replace(claim, spans=[claim.whole()]) if claim.words and not claim.spans else claim
            doubt = (
                probability_of(UNSURE_TAG, _from(fragment, tokens, text.index(UNSURE_TAG))) if tokens else 1
            )
            own = Unsure(1 - doubt, "tag")
        else:
            claim, own = super().read(fragment, tokens), self._at_start(fragment, tokens)
        did = self._carried.did if own.did == "answer" else own.did
        unsure = Unsure(min(own.confidence, self._carried.confidence), did)
        # What the adapter did before "Here is the code:" is about the claim that follows.
        self._carried = Unsure(unsure.confidence) if claim.spans and not claim.is_lead_in else unsure
        return replace(claim, unsure=unsure)

    def _at_start(self, fragment: Fragment, tokens: Sequence[PlacedToken]) -> Unsure:
        # The next fragment's first token can start with this one's last space.
        own = [placed.token for placed in tokens if placed.end <= fragment.end]
        if resumed := [token.resumed_at for token in own if token.resumed_at is not None]:
            return Unsure(min(resumed), "resume")
        indent = len(fragment.text) - len(fragment.text.lstrip())
        starts = {indent, max(indent, fragment.lead)} if fragment.text.strip() else set()
        phrase = UNSURE_TAG if self._tags else ABSTENTION
        return Unsure(max(0, 1 - sum(probability_of(phrase, _from(fragment, tokens, at)) for at in starts)))


def _from(fragment: Fragment, tokens: Sequence[PlacedToken], at: int) -> list[Token]:
    return [placed.token for placed in tokens if placed.end > fragment.start + at]
