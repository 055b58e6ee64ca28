"""What commands write and print, in any locale."""

import codecs
import io
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from demur.core.errors import ConfigError

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_LINE_SECONDS = 30

_LOOKALIKES = str.maketrans("–—…«»‘’“”", "--~<>''\"\"")


def plain(text: str, style: str = "") -> Text:
    """The text without control characters, so that a user or a model cannot steer the terminal."""
    return Text(_CONTROL.sub("\ufffd", text), style)


def print_note(text: str) -> None:
    Console(stderr=True).print(plain(text), soft_wrap=True)


def require_writable(path: Path, data: Path | None) -> None:
    """Refuses an output that cannot be written, before the run and not after it."""
    if data and path.resolve() == data.resolve():
        raise ConfigError(f"--out: {path} is the data itself. Choose another path.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path.parent):
            if path.is_dir():
                raise ConfigError(f"--out: {path} is a folder.")
    except OSError as error:
        raise ConfigError(f"--out: cannot write {path}: {error.strerror}.") from None


@contextmanager
def show_progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    console = Console(stderr=True, highlight=False)
    columns = (TextColumn(label), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, done, printed = bar.add_task(label, total=total), 0, time.monotonic()

        def advance() -> None:
            nonlocal done, printed
            bar.advance(task)
            done += 1
            if not console.is_terminal and time.monotonic() - printed > _LINE_SECONDS:
                printed = time.monotonic()
                console.print(f"{label}: {done} of {total}")

        yield advance


def use_any_locale() -> None:
    has_own_arguments = sys.argv[1:] == sys.orig_argv[len(sys.orig_argv) - len(sys.argv) + 1 :]
    if sys.getfilesystemencoding() == "ascii" and has_own_arguments:
        # Arguments, variables, paths and libraries' files all follow the mode, which is fixed at start-up.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    codecs.register_error("demur", _printable)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="demur")


def _printable(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_LOOKALIKES)
    return text.encode("ascii", "backslashreplace").decode(), error.end
