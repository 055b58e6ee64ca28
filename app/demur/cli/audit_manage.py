"""`demur audit sample` and `demur audit forget`"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from typer import Option

from demur.audit import erasure
from demur.audit.draws import MIN_ROWS, Draw, draws_in, extended, held_replies, new_draw, rows_needed
from demur.audit.folder import RecordFolder, faults_of
from demur.audit.population import MAX_ROWS, Population, Promise, Scope, survey
from demur.audit.sheet import write_sheet
from demur.cli import options
from demur.cli.output import require_writable
from demur.config.loading import load_settings
from demur.core.errors import ConfigError, DataError
from demur.policy.policy import Kind

_USUAL_ROWS = 500


def sample(
    record: options.Dir,
    out: Annotated[Path, Option(metavar="FILE", help="The sheet, as .csv or .xlsx.")] = Path("claims.csv"),
    rows: Annotated[
        int | None, Option(min=1, max=MAX_ROWS, help="How many rows: 500, or the estimate for --max-error.")
    ] = None,
    max_error: Annotated[
        float | None, Option(callback=options.a_share, help="Estimate the rows needed for this error rate.")
    ] = None,
    delta: options.DeltaOption = 0.1,
    profile: Annotated[
        Path | None, Option(metavar="FILE", help="For `audit check`: only claims that this profile showed.")
    ] = None,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            help="The model to sample, by the name that clients use. Repeat it to pool names of one model.",
        ),
    ] = None,
    kind: options.KindOption = None,
    since: options.Since = None,
    more: Annotated[bool, Option("--more", help="Continue the last sheet, in a new file.")] = False,
    hold_days: Annotated[
        float, Option(min=0, max=36500, help="Days to keep the sheet's replies from expiring.")
    ] = 60,
) -> None:
    folder, hold = RecordFolder.open(record), timedelta(days=hold_days)
    if out.suffix.lower() not in (".csv", ".xlsx"):
        raise ConfigError(f"--out: {out} must end in .csv or .xlsx.")
    if out.exists():
        raise ConfigError(f"--out: {out} exists, and may hold labels. Name another file.")
    if record.resolve() in out.resolve().parents:
        raise ConfigError("--out: save the sheet outside the record. `forget` cannot erase from a sheet.")
    require_writable(out, record)
    if more:
        if max_error or profile or models or since or kind:
            raise ConfigError(
                "--more reuses the last sheet's options. Leave out --max-error, --profile, --model, "
                "--since and --kind."
            )
        if not (draws := draws_in(folder)):
            raise DataError(f"--more: no sheet has been drawn from {record} yet.")
        earlier = len(draws[-1].claims)
        draw = extended(folder, draws[-1], rows or _USUAL_ROWS // 2, hold)
    else:
        population = survey(
            folder, Scope(datetime.now(UTC), since, _promise(folder, profile, kind), models or (), kind)
        )
        earlier, draw = (
            0,
            new_draw(folder, population, _rows(population, rows, max_error, delta), hold),
        )
    with faults_of(record):
        folder.store("draws", draw.name, draw)
    with faults_of(out):
        write_sheet(folder, draw.claims[earlier:], out)
    _explain(draw, len(draw.claims) - earlier, record, out, max_error)


def _promise(folder: RecordFolder, profile: Path | None, kind: Kind | None) -> Promise | None:
    if not (name := options.recorded_name(profile, kind)):
        return None
    if not folder.file("profiles", name).exists():
        raise DataError(f"No recorded reply was served under {profile}.")
    promise = Promise(name, folder.profile(name))
    if not promise.profile.certificate:
        raise DataError(f"{profile} has no certificate, so there is no promise to check.")
    return promise


def _rows(population: Population, asked: int | None, max_error: float | None, delta: float) -> int:
    claim_counts, promise = population.claim_counts, population.scope.promise
    chats = f"{claim_counts.chats}{' or more' if claim_counts.chats >= 2 * MAX_ROWS else ''} chats"
    print(f"{', '.join(population.scope.names)}: {claim_counts.claims} claims in {chats}.")
    if population.lost:
        print(f"{population.lost} records were lost, so the sheet cannot include them.")
    if population.others:
        print(f"Left out: {population.others} claims by earlier weights of this model.")
    if promise and promise.profile.certificate:
        max_error, delta = promise.profile.certificate.max_error, promise.profile.certificate.delta
    needed = _USUAL_ROWS
    if max_error:
        needed, premise = rows_needed(claim_counts, max_error, delta, is_for_check=bool(promise))
        print(f"Estimate: an error of at most {100 * max_error:g}% takes about {needed} rows, if {premise}.")
    if not asked and claim_counts.chats < 2 * needed:
        print(
            f"This record has {claim_counts.chats} chats, which is enough for a sheet of "
            f"{claim_counts.chats // 2} rows. Record more traffic for a larger one."
        )
    return asked or min(max(needed, MIN_ROWS), claim_counts.chats // 2, MAX_ROWS) or claim_counts.claims


def _explain(draw: Draw, rows: int, record: Path, out: Path, max_error: float | None) -> None:
    print(
        f"Wrote {rows} rows to {out}. It contains users' text. Its replies stay in the record until "
        f"{draw.held_until:%Y-%m-%d}."
    )
    if not draw.is_independent:
        print(
            f"A certificate needs twice as many chats as rows, and the record has only {draw.chats} chats. "
            "These labels can give an estimate, but no promise."
        )
    print("Label each claim from the top down, as: right, wrong, no claim, or can't tell. Then:")
    target = f" --max-error {max_error:g}" if max_error else ""
    command = (
        f"audit check {record} --labels {out}"
        if draw.profile
        else f"calibrate {record} --labels {out}{target}"
    )
    print(f"  demur {command}{' --labels EARLIER_SHEET' if rows < len(draw.claims) else ''}")


def forget(
    record: options.Dir,
    user: options.User = None,
    chat: options.Chat = None,
    older_than: Annotated[
        datetime | None,
        Option(parser=options.a_time, metavar="TIME", help="An age such as 30d, or a date in UTC."),
    ] = None,
    expired: Annotated[
        bool, Option("--expired", help="Erase replies older than the setting `audit_days`.")
    ] = False,
    held: Annotated[
        bool, Option("--held", help="When erasing by age, include replies that are on a sheet.")
    ] = False,
    config: options.Config = None,
) -> None:
    if sum(map(bool, (user, chat, older_than, expired))) != 1:
        raise ConfigError("Say what to erase, with one of --user, --chat, --older-than and --expired.")
    if older_than and older_than > datetime.now(UTC):
        raise ConfigError("--older-than: that time is in the future. To erase everything, give 0d.")
    folder = RecordFolder.open(record)
    with faults_of(record):
        if name := user or chat:
            count = erasure.forget(folder, [folder.hashed("user" if user else "chat", name)])
            print(f"Erased {count} records. Sheets that were drawn before may still hold their text.")
            if not count:
                print("Check the name. It must be exactly as the requests gave it, in `user` or in a header.")
            return
        before = older_than or datetime.now(UTC) - timedelta(days=load_settings({}, config).audit_days)
        spared = set() if held else held_replies(folder)
        print(
            f"Erased {erasure.expire(folder, before, spared)} records from before "
            f"{before:%Y-%m-%d %H:%M} UTC."
        )
        if spared:
            print(f"Up to {len(spared)} replies were kept because they are on a sheet. --held erases them.")
