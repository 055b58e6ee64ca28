"""One training run: what it is given, and what it leaves in the adapter's folder."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from demur.config.adapters import CARD, FORMAT, TRAINED_ON, Adapter, Card
from demur.core.errors import ConfigError
from demur.core.files import read_stored, write_whole
from demur.core.messages import JsonObject, prompt_digest, text_of
from demur.halt.folder import Manifest, TrainingChat
from demur.halt.options import Training
from demur.text.abstention import ABSTENTION, UNSURE_TAG, Style

_RUN = "run.txt"


def shape_of(start: Adapter, manifest: Manifest) -> JsonObject:
    """The settings that a run takes over from the adapter that it goes on from."""
    if not start.card:
        raise ConfigError(f"--start-from: {start.path} has no {CARD}, so `demur halt train` did not make it.")
    if not start.card.base_identity.is_same_model(manifest.model):
        raise ConfigError(
            f"--start-from: {start.path} is for {start.card.base_model}, and the data is of another model "
            f"({manifest.model.name})."
        )
    return {name: start.card.training.get(name) for name in ("rank", "lora_alpha", "top_layers")}


@dataclass(frozen=True, slots=True)
class Job:
    manifest: Manifest
    chats: list[TrainingChat]
    model: str
    training: Training
    out: Path
    start: Adapter | None = None  # whose weights the run goes on from

    @property
    def checkpoints(self) -> Path:
        return self.out / "checkpoints"

    @property
    def digest(self) -> str:
        """A digest of the run's inputs. Runs with the same one give the same adapter."""
        run = [self.model, self.training.model_dump(), [chat.messages for chat in self.chats]]
        run += [chat.soft.model_dump() for chat in self.chats if chat.soft]
        run += [self.start.digest()] if self.start else []
        return hashlib.sha256(json.dumps(run).encode()).hexdigest()[:16]

    def finished_card(self) -> Card | None:
        """The card, if the folder has this very adapter. Raises if training would overwrite anything else."""
        if (self.out / "adapter_config.json").exists():
            card = read_stored(self.out / CARD, Card, FORMAT) if (self.out / CARD).exists() else None
            if not card or card.training.get("run") != self.digest:
                raise ConfigError(
                    f"--out: {self.out} has another adapter. "
                    f"Name a new folder, or for its threshold edit {CARD}."
                )
            return card
        if (self.checkpoints / _RUN).exists():
            if (self.checkpoints / _RUN).read_text("utf-8") != self.digest and self.last_checkpoint():
                raise ConfigError(
                    f"--out: {self.checkpoints} is of a run with other data or settings. "
                    "Give those to resume it, delete it, or name another folder."
                )
        elif taken := [name for name in ("README.md", "checkpoints") if (self.out / name).exists()]:
            raise ConfigError(f"--out: {self.out / taken[0]} would be lost. Name another folder.")
        return None

    def begin(self) -> None:
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        write_whole(self.checkpoints / _RUN, self.digest)

    def last_checkpoint(self) -> Path | None:
        """The latest whole checkpoint. The trainer writes its state last, so a cut one lacks its end."""
        states = self.checkpoints.glob("checkpoint-*/trainer_state.json")
        whole = [state.parent for state in states if state.read_bytes().endswith(b"\n}\n")]
        return max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)

    def card(self, measured: dict[str, float]) -> Card:
        card = Card(
            style=self._style(),
            base_model=self.model,
            rank=self.training.rank,
            data=self.manifest.model_dump(exclude={"format", "model"}),
            training=self.training.model_dump() | measured | {"run": self.digest},
            base_identity=self.manifest.model,
        )
        if self.start and (earlier := self.start.card):
            card.style, card.threshold = card.style or earlier.style, earlier.threshold
            card.data["earlier"] = {"data": earlier.data, "training": earlier.training}
        return card

    def write_card(self, card: Card) -> None:
        loader = PackageLoader("demur.halt", ".")
        environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True)
        digests = {prompt_digest(chat.messages) for chat in self.chats}
        digests |= self.start.training_prompts() if self.start else set()
        write_whole(self.out / TRAINED_ON, "".join(f"{digest}\n" for digest in sorted(digests)))
        write_whole(self.out / "README.md", environment.get_template("card.md.jinja").render(card=card))
        write_whole(self.out / CARD, card.model_dump_json(indent=2) + "\n")

    def _style(self) -> Style | None:
        replies = [soft.reply if soft else text_of(messages[-1]) for messages, soft in self.chats]
        if any(UNSURE_TAG in reply for reply in replies):
            return "add_on"
        return "halt" if any(ABSTENTION in reply for reply in replies) else None
