"""Shows how far a run has come: a bar in a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LINE_SECONDS = 30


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
