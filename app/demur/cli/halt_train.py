"""`demur halt train`"""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from demur.cli.output import require_writable
from demur.config.adapters import VLLM_RANKS, lora_flags, read_adapter
from demur.config.cards import CARD, Card
from demur.config.settings import DEFAULT_MODEL
from demur.core.extras import needs_extra
from demur.core.stored import write_whole
from demur.halt.choices import PRESETS, PresetName

_TRAINING = "Training, where not as in the preset"


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1000:
        raise BadParameter("must be over 0, and under 1000")
    return value


def train(
    data: Annotated[Path, Argument(metavar="DIR", help="A folder that `demur halt build` wrote.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the adapter goes.")] = Path("halt-adapter"),
    preset: Annotated[PresetName, Option(help="`paper` has the HALT paper's settings, for GPUs.")] = "cpu",
    model: Annotated[
        str | None, Option(help="The base model's name or folder, if the engine called it something else.")
    ] = None,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="The default of `unsure`, for the card. 0.5 by default.")
    ] = None,
    rank: Annotated[int | None, Option(min=1, max=VLLM_RANKS[-1], rich_help_panel=_TRAINING)] = None,
    top_layers: Annotated[
        float | None,
        Option(min=0.01, max=1, help="The share of the layers to adapt.", rich_help_panel=_TRAINING),
    ] = None,
    epochs: Annotated[float | None, Option(callback=_positive, rich_help_panel=_TRAINING)] = None,
    batch_size: Annotated[
        int | None, Option(min=1, help="Chats in a step, over all processes.", rich_help_panel=_TRAINING)
    ] = None,
    learning_rate: Annotated[float | None, Option(callback=_positive, rich_help_panel=_TRAINING)] = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, rich_help_panel=_TRAINING)] = None,
    micro_batch: Annotated[int, Option(min=1, help="Chats in one pass. Lower it if memory runs out.")] = 4,
) -> None:
    """Train a LoRA adapter on a build's targets. Run it again to resume."""
    from demur.halt.folder import TRAIN, read_chats, read_manifest
    from demur.halt.job import Job

    changes = {
        "rank": rank,
        "lora_alpha": rank and 2 * rank,
        "top_layers": top_layers,
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "seed": seed,
    }
    training = PRESETS[preset].model_copy(update={k: v for k, v in changes.items() if v is not None})
    manifest = read_manifest(data)
    job = Job(manifest, read_chats(data), model or manifest.model.name, training, out)
    require_writable(out / CARD, data / TRAIN)
    card = job.finished_card()
    if card is None:
        with needs_extra("train", "`demur halt train`"):
            from demur.halt import training as trainer
        card = trainer.train(job, micro_batch, threshold)
    elif os.environ.get("RANK", "0") != "0":
        return
    elif threshold is not None:
        card.threshold = threshold
        write_whole(out / CARD, card.model_dump_json(indent=2) + "\n")
    if card:
        _show_next_steps(card, out)


def _show_next_steps(card: Card, out: Path) -> None:
    name = "mine"
    model = "" if card.base_model == DEFAULT_MODEL else f" --model {shlex.quote(card.base_model)}"
    pair = shlex.quote(f"{name}={out}")
    print(
        f"The adapter is in {out}. Serve it with: demur serve{model} --adapter {pair}",
        f"Behind --upstream, also start vLLM with: {shlex.join(lora_flags([read_adapter(name, out)]))}",
        sep="\n",
    )
