"""`demur audit forget`"""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from typer import Option

from demur.audit import erasure
from demur.audit.draws import held_replies
from demur.audit.folder import Folder, faults_of
from demur.cli import audit_options, options
from demur.config.loading import load_settings
from demur.core.errors import ConfigError


def forget(
    record: audit_options.Dir,
    user: audit_options.User = None,
    chat: audit_options.Chat = None,
    older_than: Annotated[
        datetime | None,
        Option(parser=audit_options.a_time, metavar="TIME", help="An age such as 30d, or a date in UTC."),
    ] = None,
    expired: Annotated[bool, Option("--expired", help="Those older than the setting `audit_days`.")] = False,
    held: Annotated[
        bool, Option("--held", help="By age, erase replies that are out for labelling too.")
    ] = False,
    config: options.Config = None,
) -> None:
    """Erase a user's, a chat's or the old records, whether or not a gateway runs."""
    if sum(map(bool, (user, chat, older_than, expired))) != 1:
        raise ConfigError("Say what to erase, with one of --user, --chat, --older-than and --expired.")
    if older_than and older_than > datetime.now(UTC):
        raise ConfigError("--older-than: that is in the future. To erase everything, give 0d.")
    folder = Folder.open(record)
    with faults_of(record):
        if name := user or chat:
            count = erasure.forget(folder, [folder.hashed("user" if user else "chat", name)])
            print(f"Erased {count} records. Sheets that were drawn before may still hold their text.")
            if not count:
                print(
                    "A name must be exactly as the requests gave it, in `user` or in the header that is set."
                )
            return
        before = older_than or datetime.now(UTC) - timedelta(days=load_settings({}, config).audit_days)
        spared = set() if held else held_replies(folder)
        print(
            f"Erased {erasure.expire(folder, before, spared)} records from before "
            f"{before:%Y-%m-%d %H:%M} UTC."
        )
        if spared:
            print(
                f"Up to {len(spared)} replies that are out for labelling were kept. --held erases those too."
            )
