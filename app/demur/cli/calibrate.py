"""`demur calibrate`"""

import asyncio
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar, cast, get_args

from typer import Argument, BadParameter, Option

from demur.audit.folder import Folder
from demur.audit.labelled import labelled
from demur.cli import audit_options, options, run_options
from demur.cli.output import require_writable
from demur.cli.runs import Run
from demur.config.settings import NamedModel, Settings
from demur.core.errors import ConfigError
from demur.core.extras import needs_extra
from demur.core.stored import write_whole
from demur.evaluation.answers import Asking
from demur.evaluation.summary import described
from demur.grading.rows import Row
from demur.policy.policy import Fitted
from demur.policy.profile import Costly, Profile

if TYPE_CHECKING:
    from demur.evaluation.goal import Goal

Table = TypeVar("Table", Settings, NamedModel)


def calibrate(
    data: Annotated[Path, Argument(help="Questions with references, or the folder of an audit record.")],
    labels: audit_options.Labels = None,
    out: Annotated[Path, Option(metavar="FILE", help="Where the profile goes.")] = Path("profile.json"),
    max_error: Annotated[
        float | None,
        Option(
            callback=run_options.a_share, help="Certify that at most this share of what is shown is wrong."
        ),
    ] = None,
    delta: run_options.Delta = 0.1,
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
    """Fit a profile to your questions or your traffic, and certify its threshold."""
    with needs_extra("eval", "`demur calibrate`"):
        from demur.evaluation.goal import Goal

    flags = {"action": action, "judge_model": judge_model, "judge_upstream": judge_upstream}
    settings = _without_profiles(options.settings_from(config, model, upstream, adapters, checker, flags))
    goal = Goal(_costly(signals) if signals else None, keep, max_error, delta)
    asking = Asking(use, system, temperature, max_tokens)
    for path in (data, *(labels or ())):
        require_writable(out, path)
    if labels or data.is_dir():
        if asking != Asking() or limit or columns or judge:
            raise ConfigError("A record is calibrated as it was served, with no option on data or asking.")
        profile = asyncio.run(_from_record(data, labels or [], settings, goal))
    else:
        run = Run(settings, asking, cache, concurrency, judge, run_model_code)
        rows = run.read(data, run_options.layout_of(columns, separator), limit)
        profile = asyncio.run(_from_rows(run, rows, goal, own_replies=own_replies))
    write_whole(out, profile.model_dump_json(indent=2) + "\n")
    command = ["demur", "serve", *(f"--adapter={pair}" for pair in adapters or ()), "--profile", str(out)]
    print(*described(profile), f"Wrote {out}. Serve it with: {shlex.join(command)}", sep="\n")


async def _from_rows(run: Run, rows: Sequence[Row], goal: "Goal", *, own_replies: bool) -> Profile:
    from demur.evaluation import calibration

    calibration.require_fit_for(rows, goal, own_replies=own_replies)
    async with run.open() as runner:
        answers = await runner.answers(await calibration.untrained_rows(runner, rows))
        profile = await calibration.calibrate(runner, answers, goal)
    for why, count in runner.left_out.items():
        print(f"Left out: {count} rows ({why}).")
    return profile


async def _from_record(record: Path, labels: Sequence[Path], settings: Settings, goal: "Goal") -> Profile:
    from demur.evaluation.recorded import calibrate_from_record, is_left_out

    folder = Folder.open(record)
    if not labels:
        raise ConfigError(f"A record needs --labels. `demur audit sample {record}` draws a sheet to label.")
    sheet = await labelled(folder, labels, settings)
    print(sheet.described())
    records = [claim.record for claim in sheet.claims if claim.record]
    if cut := sum(is_left_out(claim, goal) for claim in sheet.claims):
        print(
            f"Left out: {cut} rows of replies that "
            f"{'were served under `cut`' if goal.max_error else 'were cut'}."
        )
    # The action that is set, or else the one that the record was served with.
    actions = [
        settings.action,
        *(action for action, _ in Counter(each.policy.action for each in records).most_common()),
    ]
    action = next((action for action in actions if action in ("mask", "cut", "drop")), "mask")
    served = Fitted.model_validate({"action": action, "threshold": 0, "k": 0})
    return await calibrate_from_record(
        sheet, [folder.setup(name) for name in sheet.draw.setups], goal, served
    )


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
