"""`demur calibrate`"""

import asyncio
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated, TypeVar, cast, get_args

from typer import BadParameter, Option

from demur.cli import options, run_options
from demur.cli.output import require_writable
from demur.cli.runs import Run
from demur.config.settings import NamedModel, Settings
from demur.core.extras import needs_extra
from demur.core.stored import write_whole
from demur.evaluation.answers import Asking
from demur.evaluation.summary import described
from demur.policy.profile import Costly, Profile

Table = TypeVar("Table", Settings, NamedModel)


def calibrate(
    data: run_options.Data,
    out: Annotated[Path, Option(metavar="FILE", help="Where the profile goes.")] = Path("profile.json"),
    max_error: Annotated[
        float | None,
        Option(
            callback=run_options.a_share, help="Certify that at most this share of what is shown is wrong."
        ),
    ] = None,
    delta: Annotated[
        float, Option(callback=run_options.a_share, help="The chance that a certificate is false.")
    ] = 0.1,
    keep: Annotated[
        float,
        Option(callback=run_options.a_share, help="Without --max-error, the share of right claims to keep."),
    ] = 0.9,
    signals: Annotated[
        list[str] | None,
        Option(
            "--signal", help="A costly signal to try, or `free` for none. Repeatable; all but taa by default."
        ),
    ] = None,
    own_replies: Annotated[
        bool, Option("--own-replies", help="The data's ready-made replies are the served model's own.")
    ] = False,
    columns: run_options.Columns = None,
    separator: run_options.Separator = None,
    limit: run_options.Limit = None,
    system: options.System = None,
    use: options.Use = None,
    temperature: run_options.Temperature = None,
    max_tokens: run_options.MaxTokens = None,
    concurrency: run_options.Concurrency = 32,
    cache: run_options.Cache = None,
    judge: run_options.Judge = None,
    judge_model: run_options.JudgeModel = None,
    judge_upstream: run_options.JudgeUpstream = None,
    run_model_code: run_options.RunModelCode = False,
    model: options.Model = None,
    upstream: options.Upstream = None,
    adapters: options.Adapters = None,
    checker: options.Checker = None,
    action: run_options.Action = None,
    config: options.Config = None,
) -> None:
    """Fit a profile to your questions, and certify its threshold."""
    with needs_extra("eval", "`demur calibrate`"):
        from demur.evaluation import calibration

    flags = {"action": action, "judge_model": judge_model, "judge_upstream": judge_upstream}
    settings = _without_profiles(options.settings_from(config, model, upstream, adapters, checker, flags))
    goal = calibration.Goal(_costly(signals) if signals else None, keep, max_error, delta)
    run = Run(
        settings, Asking(use, system, temperature, max_tokens), cache, concurrency, judge, run_model_code
    )
    rows = run.read(data, run_options.layout_of(columns, separator), limit)
    calibration.require_fit_for(rows, goal, own_replies=own_replies)
    require_writable(out, data)

    async def calibrated() -> tuple[Profile, Counter[str]]:
        async with run.open() as runner:
            answers = await runner.answers(await calibration.untrained_rows(runner, rows))
            return await calibration.calibrate(runner, answers, goal), runner.left_out

    profile, left_out = asyncio.run(calibrated())
    write_whole(out, profile.model_dump_json(indent=2) + "\n")
    for why, count in left_out.items():
        print(f"Left out: {count} rows ({why}).")
    command = ["demur", "serve", *(f"--adapter={pair}" for pair in adapters or ()), "--profile", str(out)]
    print(*described(profile), f"Wrote {out}. Serve it with: {shlex.join(command)}", sep="\n")


def _without_profiles(settings: Settings) -> Settings:
    """The one that the settings name may be the very file that is about to be made."""

    def cleared(table: Table) -> Table:
        method = None if table.method == "profile" else table.method
        return table.model_copy(update={"profile": None, "method": method})

    models = {name: cleared(named) for name, named in settings.models.items()}
    return cleared(settings).model_copy(update={"models": models})


def _costly(signals: list[str]) -> list[Costly]:
    names = dict.fromkeys(part.strip() for name in signals for part in name.split(","))
    if not set(names) <= {"free", "logprob", *get_args(Costly)}:
        raise BadParameter(f"must be free, or any of {', '.join(get_args(Costly))}", param_hint="--signal")
    return [cast(Costly, name) for name in names if name in get_args(Costly)]
