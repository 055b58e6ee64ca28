"""The options of the commands that read a record."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from demur.audit.folder import digest_of
from demur.config.profiles import read_profile

# Not "m": taking months for minutes would erase everything.
_AGO = re.compile(r"(\d{1,5}(?:\.\d+)?) ?(min|h|d|w)")
_UNITS = {"min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def a_time(text: str) -> datetime:
    try:
        if ago := _AGO.fullmatch(text.strip().lower()):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        if text.strip().isdigit():
            raise ValueError
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise BadParameter(f"{text!r} must be like 7d, 12h, 30min, 2027-01-31 or 2027-01-31T14:00") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def a_name(name: str | None) -> str | None:
    if name is not None and not name.strip():
        raise BadParameter("must not be empty")
    return name


def recorded_name(profile: Path | None) -> str | None:
    return digest_of(read_profile(profile)) if profile else None


Dir = Annotated[Path, Argument(metavar="DIR", help="The folder of `demur serve --audit`.")]
Since = Annotated[
    datetime | None,
    Option(parser=a_time, metavar="TIME", help="Only later replies: 7d, 12h, or a date or time in UTC."),
]
User = Annotated[str | None, Option(callback=a_name, help="A user, as the requests named them.")]
Chat = Annotated[str | None, Option(callback=a_name, help="A chat's id, as the requests gave it.")]
Labels = Annotated[
    list[Path] | None,
    Option("--labels", metavar="FILE", help="A labelled sheet of `demur audit sample`. Repeatable."),
]
