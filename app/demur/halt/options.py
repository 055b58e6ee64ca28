"""What the user chooses for a build or a training run. It needs no extra, so that --help works without."""

from typing import Literal, get_args

from pydantic import BaseModel

Domain = Literal["facts", "passages", "biography", "math", "medicine", "code", "chat"]
DOMAINS: tuple[Domain, ...] = get_args(Domain)
DEPENDENT: tuple[Domain, ...] = ("math", "medicine", "code")  # each fragment rests on those before it
LONG: tuple[Domain, ...] = ("biography", "medicine")  # graded claim by claim
RecipeName = Literal["soft", "halt", "add-on", "unchanged", "random-trim", "idk"]
PresetName = Literal["paper", "cpu"]


class Sampling(BaseModel, extra="forbid"):
    samples: int
    shots: int
    temperature: float


class Recipe(BaseModel, extra="forbid"):
    name: RecipeName
    alpha: float
    max_abstentions: float | None
    vary_system: float


class Training(BaseModel, extra="forbid"):
    preset: PresetName
    rank: int
    lora_alpha: int
    top_layers: float  # the share of the layers that is adapted
    epochs: float
    batch_size: int  # over all processes
    learning_rate: float
    final_rate: float = 0.1  # as a share of the first
    warmup: float = 0.05
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: float = 0.01
    seed: int = 0


USUAL_SAMPLING = Sampling(samples=5, shots=4, temperature=0.6)  # the paper's
PRESETS: dict[PresetName, Training] = {
    "paper": Training(
        preset="paper", rank=256, lora_alpha=512, top_layers=1, epochs=5, batch_size=128, learning_rate=1e-5
    ),
    # The backward pass ends at the lowest adapted layer, so the top half saves a quarter of the time.
    "cpu": Training(
        preset="cpu", rank=16, lora_alpha=32, top_layers=0.5, epochs=2, batch_size=16, learning_rate=4e-4
    ),
}
