"""The folder that `demur halt build` writes. docs/halt.md describes it; a change needs a new FORMAT."""

import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple, TypeVar

from pydantic import BaseModel, Field, ValidationError

from demur.core.errors import ConfigError, DataError, first_problem
from demur.core.files import read_stored, write_whole
from demur.core.messages import JsonObject, Message, MessageShape, last_user_text, text_of
from demur.halt.decisions import SoftTarget
from demur.halt.options import DOMAINS, Recipe, Sampling
from demur.halt.samples import Sampled, exact_key
from demur.halt.targets import Example
from demur.policy.profile import Fingerprint

ALWAYS = 0.75  # of targets that give nothing; from here on, greedy decoding hardly ever answers
NEVER = 0.05

FORMAT = 2  # which only adds to format 1
MANIFEST, SAMPLES, TRAIN = "manifest.json", "samples.jsonl", "train.jsonl"
_PRIVATE = 0o600  # the prompts may be users' own
Line = TypeVar("Line", bound=BaseModel)


class Mix(BaseModel, extra="forbid"):
    targets: int
    abstain_wholly: float
    abstain_partly: float
    mean_words: float
    mean_claims: float


def mixes_of(examples: Sequence[Example]) -> dict[str, Mix]:
    """The mix of targets in each domain, and under `factual` in all but chat."""
    groups: dict[str, list[Example]] = {d: [e for e in examples if e.domain == d] for d in DOMAINS}
    groups["factual"] = [example for example in examples if example.domain != "chat"]
    return {name: _mix(group) for name, group in groups.items() if group}


def warnings_on(mixes: dict[str, Mix], recipe: Recipe) -> Iterator[str]:
    if recipe.name == "unchanged" or not (factual := mixes.get("factual")):
        return
    if factual.abstain_wholly >= ALWAYS:
        fix = "" if recipe.name == "soft" else " raise --alpha,"
        yield (
            f"{factual.abstain_wholly:.0%} of the factual targets give no answer, which teaches the model to "
            f"abstain almost always. Bring easier questions,{fix} or set --max-abstentions 0.6."
        )
    elif (share := factual.abstain_wholly + factual.abstain_partly) <= NEVER:
        yield (
            f"Only {share:.0%} of the factual targets abstain, so the model will almost never learn to. "
            f"Bring harder questions{'' if recipe.name == 'soft' else ', or lower --alpha'}."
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


class Manifest(BaseModel, extra="forbid"):
    format: Literal[1, 2] = 2
    model: Fingerprint
    sources: list[JsonObject]  # each run that sampled: its files and settings
    recipe: Recipe
    mixes: dict[str, Mix]


class _Chat(BaseModel):
    messages: list[MessageShape] = Field(min_length=2)
    soft: SoftTarget | None = None


class TrainingChat(NamedTuple):
    messages: list[Message]
    soft: SoftTarget | None  # which is trained on in place of the last message


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise DataError(
            f"{folder} has no {MANIFEST}. `demur halt build DATA --out DIR` writes such a folder."
        )
    return read_stored(folder / MANIFEST, Manifest, FORMAT)


def read_samples(folder: Path) -> list[Sampled]:
    return [sampled for _, sampled in _lines(folder / SAMPLES, Sampled)]


def read_chats(folder: Path) -> list[TrainingChat]:
    chats = [
        TrainingChat(json.loads(line)["messages"], read.soft) for line, read in _lines(folder / TRAIN, _Chat)
    ]
    for number, (chat, _) in enumerate(chats, 1):
        if chat[-1]["role"] != "assistant" or not (text_of(chat[-1]) and last_user_text(chat)):
            raise DataError(
                f"{folder / TRAIN}: chat {number} needs a user's text, and the assistant's at its end."
            )
    return chats


def require_nothing_lost(folder: Path, keys: Collection[str], own_chat: Collection[str]) -> None:
    """Refuses a folder with samples of other prompts than `keys`. Demur's own chat prompts may go."""
    if not (folder / MANIFEST).exists():
        if taken := [name for name in (SAMPLES, TRAIN) if (folder / name).exists()]:
            raise ConfigError(f"--out: {folder / taken[0]} is not Demur's, and would be lost. Name another.")
        return
    read_manifest(folder)
    stored = [prompt.messages for prompt in read_samples(folder)] if (folder / SAMPLES).exists() else []
    if lost := sum(exact_key(chat) not in keys and last_user_text(chat) not in own_chat for chat in stored):
        raise _would_lose(folder, f"samples of {lost} other prompts")


def require_labels_kept(folder: Path, unjudged: Collection[str]) -> None:
    """Refuses to sample anew what someone has labelled. `unjudged` are the prompts that no judge grades."""
    stored = read_samples(folder) if unjudged and (folder / SAMPLES).exists() else []
    samples = (each for prompt in stored if exact_key(prompt.messages) in unjudged for each in prompt.samples)
    if any(
        piece.chance is not None and piece.confidence is None for each in samples for piece in each.pieces
    ):
        raise ConfigError(
            f"--out: the labels in {folder} would be lost. Name that folder among the data too."
        )


def require_same_origin(folder: Path, model: Fingerprint, sources: Sequence[JsonObject]) -> None:
    """Refuses a folder sampled from another model or with other settings, whose samples would be lost."""
    if not (folder / MANIFEST).exists():
        return
    stored = read_manifest(folder)
    if not stored.model.is_same_model(model):
        raise _would_lose(folder, f"samples of another model ({stored.model.name})")
    drawn = [{name: source.get(name) for name in Sampling.model_fields} for source in sources]
    for source in stored.sources:
        if (was := {name: source.get(name) for name in Sampling.model_fields}) not in drawn:
            flags = " ".join(f"--{name} {value}" for name, value in was.items())
            raise _would_lose(folder, f"samples drawn with {flags}")


def _would_lose(folder: Path, what: str) -> ConfigError:
    return ConfigError(f"--out: {folder} has {what}, which would be lost. Name another folder, or delete it.")


def write_folder(
    folder: Path, manifest: Manifest, prompts: Sequence[Sampled], examples: Sequence[Example]
) -> None:
    chats = (
        {"messages": [*example.messages, {"role": "assistant", "content": example.target.text}]}
        | ({"soft": example.soft.model_dump()} if example.soft else {})
        for example in examples
    )
    write_whole(folder / MANIFEST, manifest.model_dump_json(indent=2) + "\n")
    write_whole(folder / SAMPLES, "".join(prompt.model_dump_json() + "\n" for prompt in prompts), _PRIVATE)
    write_whole(folder / TRAIN, "".join(json.dumps(chat) + "\n" for chat in chats), _PRIVATE)


def _lines(path: Path, shape: type[Line]) -> list[tuple[str, Line]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}.") from None
    read = []
    for number, line in enumerate(lines, 1):
        try:
            read += [(line, shape.model_validate_json(line))] if line.strip() else []
        except ValidationError as error:
            problem = ": ".join(filter(None, first_problem(error)))
            raise DataError(f"{path}: line {number}: {problem}.") from None
    if not read:
        raise DataError(f"{path} is empty.")
    return read
