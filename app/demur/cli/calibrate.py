"""`demur calibrate`"""

import asyncio
import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, BadParameter, Context, Option

from demur.audit.folder import RecordFolder
from demur.audit.labels import labelled
from demur.cli import options
from demur.cli.output import require_writable
from demur.config.settings import NamedModel, Settings
from demur.core.errors import ConfigError, needs_extra
from demur.core.files import write_whole
from demur.core.messages import JsonObject
from demur.datasets.rows import Row
from demur.policy.policy import MethodName
from demur.policy.profile import Certificate, Profile, Traffic
from demur.signals.methods import COSTLY, METHODS

if TYPE_CHECKING:
    from demur.calibration.sample import Goal
    from demur.datasets.runner import Runner


Table = TypeVar("Table", Settings, NamedModel)
_KEEP_WITH_NO_FILE = 0.8


def calibrate(
    context: Context,
    run: options.RunOptions,
    data: Annotated[
        Path | None,
        Argument(
            help="A file of questions and answers, or an audit record. By default, Demur's own questions."
        ),
    ] = None,
    labels: options.Labels = None,
    out: Annotated[Path, Option(metavar="FILE", help="Where the profile goes.")] = Path("profile.json"),
    max_error: Annotated[
        float | None,
        Option(callback=options.a_share, help="Certify that at most this share of shown claims is wrong."),
    ] = None,
    delta: options.DeltaOption = 0.1,
    keep: Annotated[
        float,
        Option(
            callback=options.a_share,
            help=f"Without --max-error, the share of right claims kept ({_KEEP_WITH_NO_FILE} with no file).",
        ),
    ] = 0.9,
    signals: Annotated[
        list[str] | None,
        Option(
            "--signal",
            help="A method with extra calls to try, or `free` for none. Repeatable; all but taa by default.",
        ),
    ] = None,
    own_replies: Annotated[
        bool, Option("--own-replies", help="Declare that the served model wrote the file's replies.")
    ] = False,
    use: options.Use = None,
    temperature: options.Temperature = None,
    adapters: options.Adapters = None,
    action: options.ServedAction = None,
) -> None:
    """With no file, it asks Demur's own questions. A certificate needs your questions or traffic."""
    with needs_extra("eval", "`demur calibrate`"):
        from demur.calibration.sample import Goal
        from demur.calibration.sources import require_fit_for

    settings = _without_profiles(run.settings(adapters=adapters, action=action))
    if data is None and (source := context.get_parameter_source("keep")) and source.name == "DEFAULT":
        keep = _KEEP_WITH_NO_FILE
    goal = Goal(_costly(signals) if signals else None, keep, max_error, delta)
    for path in (data, *(labels or ())):
        require_writable(out, path)
    if data is None:
        _require_no_data_options(run, goal, has_labels=bool(labels), own_replies=own_replies)
        profile = asyncio.run(_from_own_questions(run.open(settings, use, temperature), run.limit, goal))
    elif labels or data.is_dir():
        if any(
            given is not None
            for given in (use, temperature, run.system, run.max_tokens, run.limit, run.columns, run.judge)
        ):
            raise ConfigError(
                "A record is calibrated as it was served. Leave out --use, --temperature, --system, "
                "--max-tokens, --limit, --column and --judge."
            )
        profile = asyncio.run(_from_record(data, labels or [], settings, goal))
    else:
        rows = run.read(data, settings)
        require_fit_for(rows, goal, own_replies=own_replies)
        profile = asyncio.run(_from_rows(run.open(settings, use, temperature), rows, goal))
    write_whole(out, profile.model_dump_json(indent=2) + "\n")
    command = ["demur", "serve", *(f"--adapter={pair}" for pair in adapters or ()), "--profile", str(out)]
    print(*described(profile), f"Wrote {out}. Serve it with: {shlex.join(command)}", sep="\n")


def _require_no_data_options(
    run: options.RunOptions, goal: "Goal", *, has_labels: bool, own_replies: bool
) -> None:
    from demur.calibration.quiz import MIN_QUESTIONS

    if goal.max_error:
        raise ConfigError(
            "--max-error needs your own questions or a record. Demur's own questions are picked to suit the "
            "model, so they say nothing about the error rate of your traffic."
        )
    given = {
        "--labels": has_labels,
        "--own-replies": own_replies,
        "--column": run.columns,
        "--separator": run.separator,
        "--judge": run.judge,
    }
    if flag := next((flag for flag, value in given.items() if value), None):
        raise ConfigError(f"{flag} is for a file or a record. Name one, or leave out {flag}.")
    if run.limit and run.limit < MIN_QUESTIONS:
        raise ConfigError(f"--limit: a profile needs at least {MIN_QUESTIONS} of Demur's own questions.")


async def _from_own_questions(
    opening: AbstractAsyncContextManager["Runner"], limit: int | None, goal: "Goal"
) -> Profile:
    from demur.calibration.quiz import calibrate_by_quiz

    async with opening as runner:
        return await calibrate_by_quiz(runner, limit, goal)


async def _from_rows(
    opening: AbstractAsyncContextManager["Runner"], rows: Sequence[Row], goal: "Goal"
) -> Profile:
    from demur.calibration.calibrate import calibrate
    from demur.calibration.sources import sample_of_rows

    async with opening as runner:
        profile = await calibrate(await sample_of_rows(runner, rows, goal), goal, print)
    for why, count in runner.left_out.items():
        print(f"Left out: {count} rows ({why}).")
    return profile


async def _from_record(record: Path, labels: Sequence[Path], settings: Settings, goal: "Goal") -> Profile:
    from demur.calibration.calibrate import calibrate
    from demur.calibration.sources import is_left_out, sample_of_record

    folder = RecordFolder.open(record)
    if not labels:
        raise ConfigError(f"A record needs --labels. Run `demur audit sample {record}` for a sheet to label.")
    sheet = await labelled(folder, labels, settings)
    print(sheet.described())
    if cut := sum(is_left_out(claim, goal) for claim in sheet.claims):
        print(
            f"Left out: {cut} rows of replies that "
            f"{'were served under `cut`' if goal.max_error else 'were cut'}."
        )
    snapshots = [folder.setup(name) for name in sheet.draw.setups]
    return await calibrate(sample_of_record(sheet, snapshots, goal, settings.action), goal, print)


def _without_profiles(settings: Settings) -> Settings:
    """The settings with no profile, since one that they name may be the file that is about to be made."""

    def cleared(table: Table) -> Table:
        method = None if table.method and METHODS[table.method].needs_profile else table.method
        return table.model_copy(update={"profile": None, "method": method})

    models = {name: cleared(named) for name, named in settings.models.items()}
    return cleared(settings).model_copy(update={"models": models})


def _costly(signals: list[str]) -> list[MethodName]:
    names = dict.fromkeys(part.strip() for name in signals for part in name.split(","))
    if not set(names) <= {"free", *METHODS}:
        raise BadParameter(f"must be free, or any of {', '.join(COSTLY)}", param_hint="--signal")
    return [name for name in names if name in COSTLY]


def described(profile: Profile) -> Iterator[str]:
    for kind, section in profile.by_kind.items():
        if profile.sections or kind != "memory":
            yield f"For requests of the kind `{kind}`:"
        yield from _section(section)


def _section(profile: Profile) -> Iterator[str]:
    measured, policy = profile.measured, profile.policy
    counted = measured["at_threshold"]
    if profile.free.features and (free := measured.get("free")):
        yield f"Free signals: AUROC {free['auroc']:.2f}, cross-validated on {free['claims']} claims."
    for name, mix in measured.get("undecided", {}).items():
        yield f"  On {mix['claims']} claims that remain in doubt, {name}: AUROC {mix['auroc']:.2f}"
    yield f"Costly signals kept: {', '.join(profile.signals) or 'none'}."
    yield f"Threshold: {policy.threshold:.3g}, with k = {policy.k:g}, for the action `{policy.action}`."
    if profile.traffic.own_questions:
        yield from _tradeoffs(measured["own_questions"], policy.threshold)
        return
    shown = (f"{n['shown']} of {n['all']} {verdict}" for verdict, n in counted["claims"].items() if n["all"])
    unit = "rows" if "rows" in counted else "answers"
    yield f"Claims shown in {counted[unit]} {counted['part']} {unit}: {', '.join(shown)}."
    if profile.certificate:
        yield from _promise(profile.certificate, profile.traffic)
    else:
        yield "That is an estimate. For a certificate, add --max-error."


def _tradeoffs(quiz: JsonObject, chosen: float) -> Iterator[str]:
    by_level = ", ".join(str(count) for count in quiz["asked_by_level"])
    yield f"Asked {sum(quiz['asked_by_level'])} of Demur's own questions. From easy to hard: {by_level}."
    yield (
        f"Asked {quiz['unreal']['asked']} more on things that do not exist. "
        f"The model made up {quiz['unreal']['answered']} answers."
    )
    headings = {
        "right": "Right answers lost",
        "wrong": "Wrong answers caught",
        "unreal": "Made-up ones caught",
    }
    yield ""
    yield "   ".join(["Threshold", *headings.values()])
    for row in quiz["thresholds"]:
        cells = (_share(**row[name]).rjust(len(heading)) for name, heading in headings.items())
        mark = ["<- this profile"] if row["threshold"] == chosen else []
        yield "   ".join([f"{row['threshold']:9.3g}", *cells, *mark])
    yield ""
    yield "The questions were picked to suit the model, so they give no error rate and no certificate."
    yield "To get a certificate, calibrate on your own questions or traffic, with --max-error."


def _share(withheld: int, of: int) -> str:
    return f"{withheld} of {of} ({withheld / of:.0%})" if of else "none to count"


def _promise(promise: Certificate, traffic: Traffic) -> Iterator[str]:
    limit = f", in replies of up to {promise.max_claims} claim{'' if promise.max_claims == 1 else 's'}"
    yield (
        f"Certified: with probability {100 * (1 - promise.delta):g}%, at most {100 * promise.max_error:g}% "
        f"of the claims shown without a marker are wrong by the judge ({promise.judge}), on traffic like "
        f"this{limit if promise.max_claims else ''}."
    )
    if agreement := promise.agreement:
        yield (
            f"The judge model agrees with the sheet on {agreement.share:.0%} of {agreement.claims} claims, "
            f"and accepted {agreement.wrong_judged_right} that the sheet calls wrong."
        )
    if traffic.system_digest:
        yield "To be `certified`, a request needs the same system prompt as the recorded requests, if any."
    if traffic.system is not None:
        yield f"To be `certified`, a request needs {'the same' if traffic.system else 'no'} system prompt."
    if traffic.sampling is not None:
        yield f"To be `certified`, a request needs the sampling settings {json.dumps(traffic.sampling)}."
