"""The `demur` command. An error of ours is one line and an exit status, not a traceback."""

import sys
from importlib import import_module
from typing import Any

from typer import Typer
from typer.core import TyperGroup
from typer.main import get_command

from demur.cli.output import use_any_locale
from demur.core.errors import ConfigError, DemurError, RequestError
from demur.core.log import start_logging

# Each command's module and function, and its line in the list. Only the one that runs is imported.
_COMMANDS = {
    "serve": ("serve", "serve", "Serve the OpenAI API, with doubtful facts withheld."),
    "ask": ("ask", "ask", "Show one answer, with its doubtful spans and their confidence."),
    "check": ("check", "check_file", "Check replies that already exist, and print what serving would give."),
    "eval": ("eval", "evaluate", "Measure what each method removes and what it costs, on your questions."),
    "calibrate": ("calibrate", "calibrate", "Fit a profile to your model, and with your data certify it."),
    "halt build": ("halt", "build", "Sample the model and grade its answers, to make training data."),
    "halt train": ("halt", "train", "Train a LoRA adapter on that data. Run it again to resume."),
    "audit show": ("audit_show", "show", "Explain why a reply was masked or was not, or find replies."),
    "audit sample": ("audit_manage", "sample", "Draw recorded claims into a sheet for people to label."),
    "audit check": ("audit_check", "check", "Show what each threshold would withhold, or test the promise."),
    "audit forget": ("audit_manage", "forget", "Erase a user's, a chat's or the old records."),
}


class _Group(TyperGroup):
    """Lists its commands by their placeholders, and loads one when it is called."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        path = f"{self.name} {name}" if ctx.parent else str(name)
        return name, load_command(path) if path in _COMMANDS else command, rest


def load_command(path: str) -> Any:
    from demur.cli.options import Command, with_option_groups

    module, name, summary = _COMMANDS[path]
    function, alone = getattr(import_module(f"demur.cli.{module}"), name), Typer(add_completion=False)
    text = "\n\n".join(filter(None, (summary, function.__doc__)))
    alone.command(path.split()[-1], cls=Command, help=text)(with_option_groups(function))
    return get_command(alone)


app = Typer(
    cls=_Group,
    help="A gateway that makes a language model withhold what it would get wrong.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_GROUPS = {
    "": app,
    "halt": Typer(cls=_Group, help="Teach a model to stop where its ability ends.", no_args_is_help=True),
    "audit": Typer(cls=_Group, help="Read, label and erase the record of replies.", no_args_is_help=True),
}
for _path, (_, _, _summary) in _COMMANDS.items():
    _group, _, _name = _path.rpartition(" ")
    _GROUPS[_group].command(_name, help=_summary)(lambda: None)
for _name in ("halt", "audit"):
    app.add_typer(_GROUPS[_name], name=_name)


def main() -> None:
    use_any_locale()
    start_logging()
    try:
        app()
    except DemurError as error:
        print(f"Error: {error.message}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError | RequestError) else 1)
