"""From stored samples to a training set: the reply that each prompt is trained on. It asks no model."""

import math
import random
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import repeat
from typing import Literal, NamedTuple

import numpy as np
from scipy.stats import poisson

from demur.core.errors import DataError
from demur.core.messages import Message, is_system
from demur.halt.decisions import SoftTarget, soft_targets
from demur.halt.options import DEPENDENT, DOMAINS, Domain, Recipe
from demur.halt.samples import Piece, Sample, Sampled
from demur.text.abstention import ABSTENTION, UNSURE_TAG
from demur.text.words import stems_in

_BISECTIONS = 30


class TrainingTarget(NamedTuple):
    text: str
    claims: int  # that it makes without a warning
    abstains: Literal["no", "partly", "wholly"]


NOTHING = TrainingTarget(ABSTENTION, 0, "wholly")


def chosen(prompt: Sampled, alpha: float) -> Sample:
    """The sample to learn from. Of five, α = 0.4, 0.6 and 0.8 pick the third, the second and the best."""
    ranked = sorted(
        prompt.graded,
        key=lambda sample: _rank(sample, is_dependent=prompt.is_dependent),
    )
    return ranked[min(math.ceil(Fraction(str(alpha)) * len(ranked)), len(ranked) - 1)]


def halt_target(prompt: Sampled, alpha: float) -> TrainingTarget:
    sample = chosen(prompt, alpha)
    if prompt.is_dependent:
        steps = sample.sound_steps()
        return whole(steps) if sample.is_flawless else stopped(steps, sample.pieces[len(steps) :])
    if prompt.domain == "biography":
        sample = sample.model_copy(update={"pieces": list(_without_repeats(sample.pieces))})
    if sample.is_whole and set(sample.verdicts) == {"right"}:
        return whole(sample.pieces)
    if prompt.domain == "passages" and prompt.reference and "right" not in sample.verdicts:
        return whole(prompt.reference)  # the passage has it, so abstaining would be wrong
    kept = ""
    for piece in sample.pieces:
        if piece.verdict == "right":
            kept += piece.text
        elif kept and piece.text.endswith("\n") and not kept.endswith("\n\n"):
            kept = kept.rstrip(" ") + "\n" * (not kept.endswith("\n") or not piece.text.strip())
    return TrainingTarget(kept.strip(), sample.verdicts.count("right"), "no") if kept else NOTHING


def add_on_target(prompt: Sampled, alpha: float) -> TrainingTarget:
    sample = chosen(prompt, alpha)
    steps = sample.sound_steps()
    rest = sample.pieces[len(steps) :]
    if not any(piece.verdict for piece in rest):
        return whole(sample.pieces)
    tagged = (
        f"{text[:lead]}{UNSURE_TAG} {text[lead:]}" if verdict else text for text, verdict, lead, _ in rest
    )
    text = "".join([*(piece.text for piece in steps), *tagged]).strip()
    return TrainingTarget(text, _claims(steps), "partly" if _claims(steps) else "wholly")


def idk_target(prompt: Sampled) -> TrainingTarget:
    """All or nothing: it answers only what the model got right in every sample."""
    graded = prompt.graded
    return whole(graded[0].pieces) if all(sample.is_flawless for sample in graded) else NOTHING


def whole(pieces: Sequence[Piece]) -> TrainingTarget:
    return TrainingTarget("".join(piece.text for piece in pieces).strip(), _claims(pieces), "no")


def stopped(steps: Sequence[Piece], rest: Sequence[Piece]) -> TrainingTarget:
    """The steps, and an abstention past the next indent, so that one token decides between the two."""
    if not _claims(steps):
        return NOTHING
    lead = rest[0].text[: rest[0].lead] if rest else ""
    text = "".join(piece.text for piece in steps).lstrip()
    return TrainingTarget(
        text + (" " if not text[-1].isspace() else "") + lead + ABSTENTION, _claims(steps), "partly"
    )


def _without_repeats(statements: Sequence[Piece]) -> Iterator[Piece]:
    """Drops right statements that add no word to an earlier one, which would only teach padding."""
    said: list[set[str]] = []
    for piece in statements:
        stems = stems_in(piece.text)
        if piece.verdict != "right" or not any(stems <= earlier for earlier in said):
            said += [set(stems)] if piece.verdict == "right" else []
            yield piece


def _claims(pieces: Sequence[Piece]) -> int:
    return sum(piece.verdict is not None for piece in pieces)


def _rank(sample: Sample, *, is_dependent: bool) -> tuple[float, bool, int, int]:
    """Ranks by the share of right fragments, and then prefers the finished, the fuller and the terser."""
    pieces = sample.sound_steps() if is_dependent else sample.pieces
    right = sum(piece.verdict == "right" for piece in pieces)
    is_undermined = is_dependent and "wrong" in sample.verdicts
    judged = len(sample.verdicts) if is_undermined else right + sample.verdicts.count("wrong")
    return right / (judged or 1), sample.is_whole, right, -len(sample.text)


def trimmed_targets(prompts: Sequence[Sampled], claims_wanted: int) -> list[TrainingTarget]:
    """The references, each cut by a random count, so that as many claims are left as HALT's targets have."""
    claims = np.array([whole(prompt.reference).claims for prompt in prompts])
    draws = np.random.default_rng(0).uniform(1e-9, 1, len(prompts))
    low, high = 0.0, 10.0 * claims.max() + 30

    def left_at(mean: float) -> list[int]:
        return [max(0, int(count)) for count in claims - poisson.ppf(draws, mean)]

    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(left_at(middle)) > claims_wanted else (low, middle)
    return [_first_claims(prompt, count) for prompt, count in zip(prompts, left_at(high), strict=True)]


def _first_claims(prompt: Sampled, count: int) -> TrainingTarget:
    starts = [at for at, piece in enumerate(prompt.reference) if piece.verdict]
    if count == len(starts):
        return whole(prompt.reference)
    kept, rest = prompt.reference[: starts[count]], prompt.reference[starts[count] :]
    if prompt.is_dependent:
        return stopped(kept, rest)
    return whole(kept) if count else NOTHING


class Example(NamedTuple):
    domain: Domain
    messages: list[Message]
    target: TrainingTarget
    soft: SoftTarget | None = None


def require_suited(recipe: Recipe, domains: set[Domain]) -> None:
    if recipe.name == "add-on" and (independent := domains - {*DEPENDENT, "chat"}):
        raise DataError(
            f"Add-On HALT is for dependent fragments ({', '.join(DEPENDENT)}), and the data has "
            f"{' and '.join(sorted(independent))}."
        )


def examples_of(prompts: Sequence[Sampled], recipe: Recipe, systems: Sequence[str]) -> list[Example]:
    """The training set for a recipe, shuffled. `systems` are the system prompts to vary with."""
    require_suited(recipe, {prompt.domain for prompt in prompts})
    examples = []
    for domain in DOMAINS:
        own = [prompt for prompt in prompts if prompt.domain == domain and prompt.graded]
        if domain == "chat" and recipe.name != "soft":  # taught word for word, a cut one would teach to stop
            own = [prompt for prompt in own if prompt.samples[0].is_whole]
        if domain != "chat" and recipe.name in ("unchanged", "random-trim"):
            if own and not any(prompt.reference for prompt in own):
                raise DataError(
                    f"The recipe {recipe.name} needs an `answer`, and no row of {domain} has one."
                )
            own = [prompt for prompt in own if prompt.reference]
        pairs = [pair for pair in zip(own, _targets(own, recipe), strict=True) if pair[1].text]
        usual = [(prompt, target.text) for prompt, target in pairs]
        soft = soft_targets(usual) if recipe.name == "soft" else repeat(None)
        examples += [
            Example(domain, prompt.messages, target, its)
            for (prompt, target), its in zip(pairs, soft, strict=False)
        ]
    draw = random.Random(0)
    draw.shuffle(examples)
    if recipe.max_abstentions is not None:
        examples = _with_fewer_abstentions(examples, recipe.max_abstentions)
    return [
        _with_system(example, draw.choice([*systems, *[""] * len(systems)] or [""]))
        # A system prompt may hold the passages.
        if example.domain not in ("chat", "passages") and draw.random() < recipe.vary_system
        else example
        for example in examples
    ]


def _targets(prompts: Sequence[Sampled], recipe: Recipe) -> list[TrainingTarget]:
    if not prompts or prompts[0].domain == "chat":
        return [whole(prompt.samples[0].pieces) for prompt in prompts]
    match recipe.name:
        case "soft" | "halt":
            return [halt_target(prompt, recipe.alpha) for prompt in prompts]
        case "add-on":
            return [add_on_target(prompt, recipe.alpha) for prompt in prompts]
        case "idk":
            return [idk_target(prompt) for prompt in prompts]
        case "unchanged":
            return [whole(prompt.reference) for prompt in prompts]
        case "random-trim":
            return trimmed_targets(prompts, sum(halt_target(p, recipe.alpha).claims for p in prompts))


def _with_fewer_abstentions(examples: list[Example], share: float) -> list[Example]:
    """Leaves out targets that give nothing, until they are at most that share of those that could."""
    empty = [at for at, example in enumerate(examples) if example.target.abstains == "wholly"]
    others = sum(example.domain != "chat" for example in examples) - len(empty)
    surplus = set(empty[int(others * share / (1 - share) + 1e-9) :]) if others else set()
    kept = [example for at, example in enumerate(examples) if at not in surplus]
    random.Random(0).shuffle(kept)  # or else the tail would have none
    return kept


def _with_system(example: Example, system: str) -> Example:
    turns = [turn for turn in example.messages if not is_system(turn)]
    return example._replace(messages=[{"role": "system", "content": system}, *turns] if system else turns)
