"""From a prompt's graded samples to the reply that the model is trained on."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from demur.halt.samples import Piece, Sample, Sampled
from demur.text.abstention import ABSTENTION, UNSURE_TAG
from demur.text.words import stems_in


class Target(NamedTuple):
    text: str
    claims: int  # that it makes without a warning
    abstains: Literal["no", "partly", "wholly"]


NOTHING = Target(ABSTENTION, 0, "wholly")


def chosen(prompt: Sampled, alpha: float) -> Sample:
    """Of five, α = 0.4, 0.6 and 0.8 pick the third best, the second best and the best."""
    ranked = sorted(
        (sample for sample in prompt.samples if sample.is_graded),
        key=lambda sample: _rank(sample, is_dependent=prompt.is_dependent),
    )
    return ranked[min(math.ceil(Fraction(str(alpha)) * len(ranked)), len(ranked) - 1)]


def halt_target(prompt: Sampled, alpha: float) -> Target:
    sample = chosen(prompt, alpha)
    if prompt.is_dependent:
        steps = sample.sound_steps()
        return whole(steps) if sample.is_flawless else stopped(steps, sample.pieces[len(steps) :])
    if prompt.domain == "biography":
        sample = sample.model_copy(update={"pieces": list(_without_repeats(sample.pieces))})
    if sample.is_whole and set(sample.verdicts) == {"right"}:
        return whole(sample.pieces)
    kept = ""
    for piece in sample.pieces:
        if piece.verdict == "right":
            kept += piece.text
        elif kept and piece.text.endswith("\n") and not kept.endswith("\n\n"):
            kept = kept.rstrip(" ") + "\n" * (not kept.endswith("\n") or not piece.text.strip())
    return Target(kept.strip(), sample.verdicts.count("right"), "no") if kept else NOTHING


def add_on_target(prompt: Sampled, alpha: float) -> Target:
    sample = chosen(prompt, alpha)
    steps = sample.sound_steps()
    rest = sample.pieces[len(steps) :]
    if not any(piece.verdict for piece in rest):
        return whole(sample.pieces)
    tagged = (f"{text[:lead]}{UNSURE_TAG} {text[lead:]}" if verdict else text for text, verdict, lead in rest)
    text = "".join([*(piece.text for piece in steps), *tagged]).strip()
    return Target(text, _claims(steps), "partly" if _claims(steps) else "wholly")


def idk_target(prompt: Sampled) -> Target:
    """All or nothing: it answers only what the model got right in every sample."""
    graded = [sample for sample in prompt.samples if sample.is_graded]
    return whole(graded[0].pieces) if all(sample.is_flawless for sample in graded) else NOTHING


def whole(pieces: Sequence[Piece]) -> Target:
    return Target("".join(piece.text for piece in pieces).strip(), _claims(pieces), "no")


def stopped(steps: Sequence[Piece], rest: Sequence[Piece]) -> Target:
    """The phrase stands past the next fragment's indent, so that one token decides between the two."""
    if not _claims(steps):
        return NOTHING
    lead = rest[0].text[: rest[0].lead] if rest else ""
    text = "".join(piece.text for piece in steps).lstrip()
    return Target(text + " " * (not text[-1].isspace()) + lead + ABSTENTION, _claims(steps), "partly")


def _without_repeats(statements: Sequence[Piece]) -> Iterator[Piece]:
    """After "Grieg was a Norwegian composer", "Grieg was a composer" would only teach padding."""
    said: list[set[str]] = []
    for piece in statements:
        stems = stems_in(piece.text)
        if piece.verdict != "right" or not any(stems <= earlier for earlier in said):
            said += [set(stems)] * (piece.verdict == "right")
            yield piece


def _claims(pieces: Sequence[Piece]) -> int:
    return sum(piece.verdict is not None for piece in pieces)


def _rank(sample: Sample, *, is_dependent: bool) -> tuple[float, bool, int, int]:
    """By the share of right fragments. Of two that tie, the finished one, the fuller and the terser."""
    pieces = sample.sound_steps() if is_dependent else sample.pieces
    right = sum(piece.verdict == "right" for piece in pieces)
    is_undermined = is_dependent and "wrong" in sample.verdicts
    judged = len(sample.verdicts) if is_undermined else right + sample.verdicts.count("wrong")
    return right / (judged or 1), sample.is_whole, right, -len(sample.text)
