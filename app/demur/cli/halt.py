"""`demur halt build` and `demur halt train`"""

import asyncio
import os
import shlex
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from rich.table import Table
from typer import Argument, BadParameter, Option, format_filename

from demur.audit.folder import RecordFolder
from demur.cli import options
from demur.cli.output import print_note, require_writable
from demur.config.adapters import CARD, VLLM_RANKS, Card, lora_flags, read_adapter
from demur.config.settings import DEFAULT_MODEL
from demur.core.errors import needs_extra
from demur.core.files import write_whole
from demur.core.prompts import Prompts
from demur.datasets.answers import PromptOptions
from demur.halt.options import (
    DOMAINS,
    PRESETS,
    USUAL_SAMPLING,
    Domain,
    PresetName,
    Recipe,
    RecipeName,
    Sampling,
)

if TYPE_CHECKING:
    from demur.halt.build import DatasetBuilder
    from demur.halt.folder import Manifest


_ALPHA = 0.8
_grading, _sampling, _targets, _training = (
    partial(Option, rich_help_panel=panel)
    for panel in ("Judge", "Sampling", "Targets", "Training, where not as in the preset")
)


def build(
    run: options.RunOptions,
    data: Annotated[
        list[str] | None,
        Argument(
            help="Files of questions (FILE or DOMAIN=FILE), audit records, or folders of earlier builds. "
            "Without any, Demur's own questions."
        ),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where the training set goes.")] = Path("halt-data"),
    domain: Annotated[
        Domain | None, Option(help="Of every file. By default, each row's own.", rich_help_panel="Data")
    ] = None,
    profile: Annotated[
        Path | None, _grading(metavar="FILE", help="A profile that grades the questions with no reference.")
    ] = None,
    labels: Annotated[
        list[Path] | None, _grading(metavar="FILE", help="A labelled sheet of an earlier build. Repeatable.")
    ] = None,
    recipe: Annotated[
        RecipeName | None,
        _targets(help="`soft` by default. `halt` is the paper's, and the rest are its baselines."),
    ] = None,
    alpha: Annotated[
        float | None,
        _targets(
            min=0, max=1, help="For the paper's recipe, which sample to learn from; lower abstains more."
        ),
    ] = None,
    max_abstentions: Annotated[
        float | None,
        _targets(callback=options.a_share, help="Leave out targets that give no answer, down to this share."),
    ] = None,
    vary_system: Annotated[
        float, _targets(min=0, max=1, help="The share of targets that get another system prompt, or none.")
    ] = 0,
    samples: Annotated[
        int, _sampling(min=1, max=32, help="Answers for each question.")
    ] = USUAL_SAMPLING.samples,
    shots: Annotated[
        int | None,
        _sampling(
            min=0, max=16, help="Examples from the data before each question: 0 for `soft`, or else 4."
        ),
    ] = None,
    temperature: Annotated[float, _sampling(min=0, max=2)] = USUAL_SAMPLING.temperature,
    chat: Annotated[
        int | None, _sampling(min=0, help="Chat prompts to add; 15 for 100 questions by default.")
    ] = None,
) -> None:
    with needs_extra("eval", "`demur halt build`"):
        from demur.halt.build import DatasetBuilder, key_of
        from demur.halt.folder import TRAIN, require_labels_kept, require_nothing_lost
        from demur.halt.questions import RowReader, own_rows
        from demur.halt.sheet import apply_labels
        from demur.halt.targets import require_suited

    settings = run.settings(profile=profile)
    settings = settings.for_engine_alone().model_copy(update={"profile": profile and settings.profile})
    prompts = Prompts(settings.prompts)
    if recipe == "soft" and alpha is not None:
        raise BadParameter("`soft` learns from every sample, so it has no α", param_hint="--alpha")
    chosen = Recipe(
        name=recipe or ("soft" if alpha is None else "halt"),
        alpha=_ALPHA if alpha is None else alpha,
        max_abstentions=max_abstentions,
        vary_system=vary_system,
    )
    prompting = PromptOptions(system=run.system, max_tokens=run.max_tokens)
    reading = RowReader(
        options.layout_of(run.columns, run.separator),
        run.limit,
        run.judge,
        bool(settings.judge_model),
        bool(profile),
        run.run_model_code,
        print_note,
    )
    builder, rows, files = DatasetBuilder(out), [], []
    if not data:
        rows, files = own_rows(prompting, run.limit), ["Demur's own questions"]
        require_writable(out / TRAIN, None)
    for given, path in map(_source, data or ()):
        if given and path.is_dir():
            raise BadParameter(f"{path} is a folder, whose prompts have their domains")
        if path.is_dir() and not RecordFolder(path).exists():
            builder.add_folder(path, run.limit)
        else:
            rows += reading.recorded(path) if path.is_dir() else reading.rows(path, given or domain)
            files.append(format_filename(path.name))
        require_writable(out / TRAIN, path)
    require_suited(chosen, {asked.domain for asked in rows})
    usual = USUAL_SAMPLING.model_copy(update={"shots": 0}) if chosen.name == "soft" else USUAL_SAMPLING
    sampling = Sampling(
        samples=samples, shots=usual.shots if shots is None else shots, temperature=temperature
    )
    if not rows and (sampling != usual or prompting != PromptOptions() or chat is not None or profile):
        raise BadParameter("a folder is not sampled again, so options of sampling need a file of questions")
    stored, keys = builder.keys(), [key_of(asked, prompting, prompts) for asked in rows]
    require_nothing_lost(out, stored | set(keys), prompts.lines("halt_chat"))
    rows = [asked for asked, key in zip(rows, keys, strict=True) if key not in stored]
    if not labels:
        require_labels_kept(out, {key_of(asked, prompting, prompts) for asked in rows if not asked.has_judge})
    if len(rows) < len(keys):
        print(f"Not sampled again: {len(keys) - len(rows)} prompts that a folder has.")

    async def sampled() -> Counter[str]:
        async with run.open(settings) as runner:
            await builder.add_rows(runner, rows, sampling, chat, files, chosen)
            return runner.left_out

    for why, count in (asyncio.run(sampled()) if rows else {}).items():
        print(f"Left out: {count} prompts ({why}).")
    if labels:
        print(f"Labelled: {apply_labels(builder.prompts, labels)} claims.")
    manifest = builder.write(chosen, prompts)
    if "factual" in manifest.mixes:
        _show(manifest)
        print(f"Wrote {out / TRAIN}. Train on it with: demur halt train {shlex.quote(str(out))}")
    if not labels:
        _offer_sheet(builder, chosen)


def _offer_sheet(builder: "DatasetBuilder", recipe: Recipe) -> None:
    from demur.halt.sheet import SHEET, open_rows, write_sheet

    if rows := open_rows(builder.prompts):
        out, sheet = builder.out, builder.out / SHEET
        written = "They are in" if write_sheet(out, rows) else "For a new sheet of them, move away"
        flags = ["--labels", sheet, "--out", out, *_flags_of(recipe)]
        command = shlex.join(map(str, ["demur", "halt", "build", out, *flags]))
        print(f"No judge graded {len(rows)} claims. {written} {sheet}. Label it, and run: {command}")


def _flags_of(recipe: Recipe) -> list[object]:
    flags: list[object] = [] if recipe.name == "soft" else ["--recipe", recipe.name, "--alpha", recipe.alpha]
    flags += [] if recipe.max_abstentions is None else ["--max-abstentions", recipe.max_abstentions]
    return flags + (["--vary-system", recipe.vary_system] if recipe.vary_system else [])


def _source(argument: str) -> tuple[Domain | None, Path]:
    name, equals, path = argument.partition("=")
    if not equals or Path(argument).exists():
        return None, Path(argument)
    if name not in DOMAINS:
        raise BadParameter(f"{argument!r} is no file, and its domain is none of {', '.join(DOMAINS)}")
    return name, Path(path).expanduser()


def _show(manifest: "Manifest") -> None:
    from demur.halt.folder import warnings_on

    table = Table(
        "Domain", "Targets", "Abstain", "Stop part way", "Mean words", "Mean claims", box=None, pad_edge=False
    )
    for name, mix in manifest.mixes.items():
        if name != "factual" or len(set(manifest.mixes) - {"chat"}) > 2:
            shares = (f"{share:.0%}" for share in (mix.abstain_wholly, mix.abstain_partly))
            claims = "" if name == "chat" else f"{mix.mean_claims:.1f}"
            table.add_row(name, str(mix.targets), *shares, f"{mix.mean_words:.1f}", claims)
    Console(highlight=False).print(table)
    for warning in warnings_on(manifest.mixes, manifest.recipe):
        print(f"Warning: {warning}")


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
    start_from: Annotated[
        Path | None, Option(metavar="DIR", help="An adapter from `demur halt train`, to train further.")
    ] = None,
    rank: Annotated[int | None, _training(min=1, max=VLLM_RANKS[-1])] = None,
    top_layers: Annotated[
        float | None, _training(min=0.01, max=1, help="The share of the layers to adapt.")
    ] = None,
    epochs: Annotated[float | None, _training(callback=_positive)] = None,
    batch_size: Annotated[int | None, _training(min=1, help="Chats in a step, over all processes.")] = None,
    learning_rate: Annotated[float | None, _training(callback=_positive)] = None,
    seed: Annotated[int | None, _training(min=0, max=2**32 - 1)] = None,
    micro_batch: Annotated[int, Option(min=1, help="Chats in one pass. Lower it if memory runs out.")] = 4,
) -> None:
    from demur.halt.folder import TRAIN, read_chats, read_manifest
    from demur.halt.job import Job, shape_of

    changes = {
        "rank": rank,
        "lora_alpha": rank and 2 * rank,
        "top_layers": top_layers,
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "seed": seed,
    }
    manifest = read_manifest(data)
    if start := read_adapter("--start-from", start_from) if start_from else None:
        if rank or top_layers:
            raise BadParameter("an adapter keeps its rank and its layers", param_hint="--start-from")
        changes |= shape_of(start, manifest)
    training = PRESETS[preset].model_copy(update={k: v for k, v in changes.items() if v is not None})
    job = Job(manifest, read_chats(data), model or manifest.model.name, training, out, start)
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
