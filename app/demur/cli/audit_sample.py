"""`demur audit sample`"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from typer import Option

from demur.audit import drawing
from demur.audit.draws import Draw, draws_in
from demur.audit.folder import Folder, faults_of
from demur.audit.population import MAX_ROWS, Population, Promise, Scope, survey
from demur.audit.sheet import write_sheet
from demur.cli import audit_options, run_options
from demur.cli.output import require_writable
from demur.core.errors import ConfigError, DataError

_USUAL_ROWS = 500


def sample(
    record: audit_options.Dir,
    out: Annotated[Path, Option(metavar="FILE", help="The sheet, as .csv or .xlsx.")] = Path("claims.csv"),
    rows: Annotated[
        int | None, Option(min=1, max=MAX_ROWS, help="By default 500, or what --max-error takes.")
    ] = None,
    max_error: Annotated[
        float | None, Option(callback=run_options.a_share, help="Estimate how many rows this target takes.")
    ] = None,
    delta: run_options.Delta = 0.1,
    profile: Annotated[
        Path | None, Option(metavar="FILE", help="For `audit check`: only claims that this profile showed.")
    ] = None,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            help="As clients ask for it, if there are several. Repeat it to pool names of one model.",
        ),
    ] = None,
    since: audit_options.Since = None,
    more: Annotated[
        bool, Option("--more", help="Continue the last draw, with a sheet of further rows.")
    ] = False,
    hold_days: Annotated[float, Option(min=0, max=36500, help="How long its replies cannot expire.")] = 60,
) -> None:
    """Draw recorded claims into a sheet for people to label."""
    folder, hold = Folder.open(record), timedelta(days=hold_days)
    if out.suffix.lower() not in (".csv", ".xlsx"):
        raise ConfigError(f"--out: {out} must end in .csv or .xlsx.")
    if out.exists():
        raise ConfigError(f"--out: {out} exists, and may hold labels. Name another file.")
    if record.resolve() in out.resolve().parents:
        raise ConfigError("--out: keep the sheet outside the record, where `forget` could not erase from it.")
    require_writable(out, record)
    if more:
        if max_error or profile or models or since:
            raise ConfigError(
                "--more continues the last draw as it was made. It takes only --rows and --out."
            )
        if not (draws := draws_in(folder)):
            raise DataError(f"--more: no sheet has been drawn from {record} yet.")
        earlier = len(draws[-1].claims)
        draw = drawing.extended(folder, draws[-1], rows or _USUAL_ROWS // 2, hold)
    else:
        population = survey(folder, Scope(datetime.now(UTC), since, _promise(folder, profile), models or ()))
        earlier, draw = (
            0,
            drawing.new_draw(folder, population, _rows(population, rows, max_error, delta), hold),
        )
    with faults_of(record):
        folder.store("draws", draw.name, draw)
    with faults_of(out):
        write_sheet(folder, draw.claims[earlier:], out)
    _explain(draw, len(draw.claims) - earlier, record, out, max_error)


def _promise(folder: Folder, profile: Path | None) -> Promise | None:
    if not (name := audit_options.recorded_name(profile)):
        return None
    if not folder.file("profiles", name).exists():
        raise DataError(f"No recorded reply was served under {profile}.")
    promise = Promise(name, folder.profile(name))
    if not promise.profile.certificate:
        raise DataError(f"{profile} has no certificate, so there is no promise to check.")
    return promise


def _rows(population: Population, asked: int | None, max_error: float | None, delta: float) -> int:
    census, promise = population.census, population.scope.promise
    chats = f"{census.chats}{' or more' * (census.chats >= 2 * MAX_ROWS)} chats"
    print(f"{', '.join(population.scope.names)}: {census.claims} claims in {chats}.")
    if population.lost:
        print(f"{population.lost} records were lost, so their traffic is not in the draw.")
    if population.others:
        print(f"Left out: {population.others} claims by earlier weights under that name.")
    if promise and promise.profile.certificate:
        max_error, delta = promise.profile.certificate.max_error, promise.profile.certificate.delta
    needed = _USUAL_ROWS
    if max_error:
        needed, premise = drawing.rows_needed(census, max_error, delta, is_for_check=bool(promise))
        print(f"Estimate: an error of at most {100 * max_error:g}% takes about {needed} rows, if {premise}.")
    if not asked and census.chats < 2 * needed:
        print(f"A test needs twice as many chats as rows, so this record bears {census.chats // 2} rows.")
    return asked or min(max(needed, drawing.MIN_ROWS), census.chats // 2, MAX_ROWS) or census.claims


def _explain(draw: Draw, rows: int, record: Path, out: Path, max_error: float | None) -> None:
    print(
        f"Wrote {rows} rows to {out}. It holds users' text; its replies are held until "
        f"{draw.held_until:%Y-%m-%d}."
    )
    if not draw.is_independent:
        print(
            f"That is over half of the {draw.chats} chats: the labels can give an estimate, but no promise."
        )
    print("Label each claim from the top down, as: right, wrong, no claim, or can't tell. Then:")
    target = f" --max-error {max_error:g}" if max_error else ""
    command = (
        f"audit check {record} --labels {out}"
        if draw.profile
        else f"calibrate {record} --labels {out}{target}"
    )
    print(f"  demur {command}{' --labels EARLIER_SHEET' * (rows < len(draw.claims))}")
