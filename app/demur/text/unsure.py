"""Reads off each fragment what a HALT adapter thought of abstaining there."""

from collections.abc import Sequence
from dataclasses import replace

from demur.text.abstention import ABSTENTION, PHRASE, UNSURE_TAG, Style, Unsure, probability_of
from demur.text.alignment import PlacedToken
from demur.text.blocks import Kind
from demur.text.claims import Claim, ClaimReader
from demur.text.fragments import Fragment
from demur.text.question import Question
from demur.text.tokens import Token


class UnsureReader(ClaimReader):
    def __init__(self, question: Question, marker: str, style: Style) -> None:
        super().__init__(question, marker)
        self._phrase = UNSURE_TAG if style == "add_on" else ABSTENTION
        # The doubt before "Here is the code:" is about the claim that follows.
        self._carried = Unsure(1.0)

    def read(self, fragment: Fragment, tokens: Sequence[PlacedToken]) -> Claim:
        text = fragment.text
        if fragment.kind is not Kind.JSON and (phrase := PHRASE.search(text)):
            doubt = probability_of(ABSTENTION, _from(fragment, tokens, phrase.start())) if tokens else 1
            return Claim(fragment, tokens, unsure=Unsure(1 - doubt, "stop"))
        indent = len(text) - len(text.lstrip())
        starts = {indent, max(indent, fragment.lead)}
        tag = next((at for at in starts if text.startswith(self._phrase, at)), None)
        if tag is None:
            claim = super().read(fragment, tokens)
        else:
            past_tag = replace(fragment, lead=tag + len(UNSURE_TAG))
            claim = replace(super().read(past_tag, tokens), fragment=fragment)
            if claim.words and not claim.spans:
                claim = replace(claim, spans=[claim.whole()])
        # The next fragment's first token can start with this one's last space.
        resumed = [
            t.resumed_at for _, end, t, _ in tokens if t.resumed_at is not None and end <= fragment.end
        ]
        if resumed:
            own = Unsure(min(resumed), "resume")
        elif tag is not None and not tokens:
            own = Unsure(0.0, "tag")
        else:
            doubt = sum(probability_of(self._phrase, _from(fragment, tokens, at)) for at in starts)
            own = Unsure(max(0, 1 - doubt), "answer" if tag is None else "tag")
        did = self._carried.did if own.did == "answer" else own.did
        unsure = Unsure(min(own.confidence, self._carried.confidence), did)
        self._carried = Unsure(1.0) if claim.spans else unsure
        return replace(claim, unsure=unsure)


def _from(fragment: Fragment, tokens: Sequence[PlacedToken], at: int) -> list[Token]:
    return [placed.token for placed in tokens if placed.end > fragment.start + at]
