"""The folder that `demur halt build` writes. docs/halt.md describes it; a change needs a new FORMAT."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from demur.core.errors import ConfigError, DataError
from demur.core.json import JsonObject
from demur.core.messages import Message, MessageShape, last_user_text, text_of
from demur.core.stored import read_stored, write_whole
from demur.core.validation import first_problem
from demur.halt.choices import Recipe, Sampling
from demur.halt.recipes import Example
from demur.halt.samples import Sampled, exact_key
from demur.halt.summary import Mix
from demur.policy.fingerprint import Identity

FORMAT = 1
MANIFEST, SAMPLES, TRAIN = "manifest.json", "samples.jsonl", "train.jsonl"
Line = TypeVar("Line", bound=BaseModel)


class Manifest(BaseModel, extra="forbid"):
    format: Literal[1] = 1
    model: Identity
    sources: list[JsonObject]  # each run that sampled: its files and settings
    recipe: Recipe
    mixes: dict[str, Mix]


class _Chat(BaseModel):
    messages: list[MessageShape] = Field(min_length=2)


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise DataError(
            f"{folder} has no {MANIFEST}. `demur halt build DATA --out DIR` writes such a folder."
        )
    return read_stored(folder / MANIFEST, Manifest, FORMAT)


def read_samples(folder: Path) -> list[Sampled]:
    return [sampled for _, sampled in _lines(folder / SAMPLES, Sampled)]


def read_chats(folder: Path) -> list[list[Message]]:
    chats = [json.loads(line)["messages"] for line, _ in _lines(folder / TRAIN, _Chat)]
    for number, chat in enumerate(chats, 1):
        if chat[-1]["role"] != "assistant" or not (text_of(chat[-1]) and last_user_text(chat)):
            raise DataError(
                f"{folder / TRAIN}: chat {number} needs a user's text, and the assistant's at its end."
            )
    return chats


def require_nothing_lost(folder: Path, keys: Collection[str], own_chat: Collection[str]) -> None:
    """`keys` are those of the prompts that are about to be written there. Demur's own chat is not missed."""
    if not (folder / MANIFEST).exists():
        if taken := [name for name in (SAMPLES, TRAIN) if (folder / name).exists()]:
            raise ConfigError(f"--out: {folder / taken[0]} is not Demur's, and would be lost. Name another.")
        return
    read_manifest(folder)
    stored = [prompt.messages for prompt in read_samples(folder)] if (folder / SAMPLES).exists() else []
    if lost := sum(exact_key(chat) not in keys and last_user_text(chat) not in own_chat for chat in stored):
        raise _would_lose(folder, f"samples of {lost} other prompts")


def require_same_origin(folder: Path, model: Identity, sources: Sequence[JsonObject]) -> None:
    """Or else the same prompts would get other samples, in place of the stored ones."""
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
    chats = ({"messages": [*e.messages, {"role": "assistant", "content": e.target.text}]} for e in examples)
    write_whole(folder / MANIFEST, manifest.model_dump_json(indent=2) + "\n")
    write_whole(folder / SAMPLES, "".join(prompt.model_dump_json() + "\n" for prompt in prompts))
    write_whole(folder / TRAIN, "".join(json.dumps(chat) + "\n" for chat in chats))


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
