"""What a training set will teach."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from pydantic import BaseModel

from demur.halt.choices import DOMAINS, Recipe
from demur.halt.recipes import Example

ALWAYS = 0.75  # of targets that give nothing; from here on, greedy decoding hardly ever answers
NEVER = 0.05


class Mix(BaseModel, extra="forbid"):
    targets: int
    abstain_wholly: float
    abstain_partly: float
    mean_words: float
    mean_claims: float


def mixes_of(examples: Sequence[Example]) -> dict[str, Mix]:
    """Of each domain, and under `factual` of all but chat."""
    groups: dict[str, list[Example]] = {d: [e for e in examples if e.domain == d] for d in DOMAINS}
    groups["factual"] = [example for example in examples if example.domain != "chat"]
    return {name: _mix(group) for name, group in groups.items() if group}


def warnings_on(mixes: dict[str, Mix], recipe: Recipe) -> Iterator[str]:
    if recipe.name == "unchanged" or not (factual := mixes.get("factual")):
        return
    if factual.abstain_wholly >= ALWAYS:
        yield (
            f"{factual.abstain_wholly:.0%} of the factual targets give no answer, which teaches the model to "
            "abstain almost always. Bring easier questions, raise --alpha, or set --max-abstentions 0.6."
        )
    elif (share := factual.abstain_wholly + factual.abstain_partly) <= NEVER:
        yield (
            f"Only {share:.0%} of the factual targets abstain, so the model will almost never learn to. "
            "Bring harder questions, or lower --alpha."
        )
    elif lost := [name for name, mix in mixes.items() if mix.abstain_wholly >= 0.9]:
        yield f"The model will learn to abstain almost always on {' and '.join(lost)}."


def _mix(examples: Sequence[Example]) -> Mix:
    targets = [example.target for example in examples]
    return Mix(
        targets=len(targets),
        abstain_wholly=round(fmean(target.abstains == "wholly" for target in targets), 3),
        abstain_partly=round(fmean(target.abstains == "partly" for target in targets), 3),
        mean_words=round(fmean(len(target.text.split()) for target in targets), 1),
        mean_claims=round(fmean(target.claims for target in targets), 2),
    )
