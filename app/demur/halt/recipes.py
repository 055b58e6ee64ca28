"""Makes a training set of stored samples. It asks no model."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from demur.core.errors import DataError
from demur.core.messages import Message, is_system
from demur.halt.choices import DEPENDENT, DOMAINS, Domain, Recipe
from demur.halt.samples import Sampled
from demur.halt.targets import Target, add_on_target, halt_target, idk_target, whole


class Example(NamedTuple):
    domain: Domain
    messages: list[Message]
    target: Target


def require_suited(recipe: Recipe, domains: set[Domain]) -> None:
    if recipe.name == "add-on" and (independent := domains - {*DEPENDENT, "chat"}):
        raise DataError(
            f"Add-On HALT is for dependent fragments ({', '.join(DEPENDENT)}), and the data has "
            f"{' and '.join(sorted(independent))}."
        )


def examples_of(prompts: Sequence[Sampled], recipe: Recipe, systems: Sequence[str]) -> list[Example]:
    """`systems` are the system prompts to vary with."""
    require_suited(recipe, {prompt.domain for prompt in prompts})
    examples = []
    for domain in DOMAINS:
        own = [prompt for prompt in prompts if prompt.domain == domain]
        if domain != "chat" and recipe.name in ("unchanged", "random-trim"):
            if own and not any(prompt.reference for prompt in own):
                raise DataError(
                    f"The recipe {recipe.name} needs an `answer`, and no row of {domain} has one."
                )
            own = [prompt for prompt in own if prompt.reference]
        examples += [
            Example(domain, prompt.messages, target)
            for prompt, target in zip(own, _targets(own, recipe), strict=True)
            if target.text
        ]
    draw = random.Random(0)
    draw.shuffle(examples)
    if recipe.max_abstentions is not None:
        examples = _with_fewer_abstentions(examples, recipe.max_abstentions)
    return [
        _with_system(example, draw.choice([*systems, *[""] * len(systems)] or [""]))
        if example.domain != "chat" and draw.random() < recipe.vary_system
        else example
        for example in examples
    ]


def _targets(prompts: Sequence[Sampled], recipe: Recipe) -> list[Target]:
    if not prompts or prompts[0].domain == "chat":
        return [whole(prompt.samples[0].pieces) for prompt in prompts]
    match recipe.name:
        case "halt":
            return [halt_target(prompt, recipe.alpha) for prompt in prompts]
        case "add-on":
            return [add_on_target(prompt, recipe.alpha) for prompt in prompts]
        case "idk":
            return [idk_target(prompt) for prompt in prompts]
        case "unchanged":
            return [whole(prompt.reference) for prompt in prompts]
        case "random-trim":
            from demur.halt.trimming import trimmed_targets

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
