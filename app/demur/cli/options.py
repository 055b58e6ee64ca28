"""The options that commands share."""

import os
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, is_dataclass
from datetime import UTC, datetime, timedelta
from functools import partial, wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand, TyperOption

from demur.audit.folder import digest_of
from demur.cli.output import print_note, show_progress
from demur.config.loading import load_settings, read_profile
from demur.config.settings import Settings, is_blank
from demur.core.errors import needs_extra
from demur.datasets.answers import PromptOptions
from demur.datasets.rows import COLUMNS, JudgeName, Layout, Row, read_rows
from demur.engines.cache import default_folder
from demur.policy.policy import EnforcedAction, Kind, MethodName

if TYPE_CHECKING:
    from demur.datasets.runner import Runner

engine_option, policy_option, _data, _asking, _judge = (
    partial(Option, rich_help_panel=panel) for panel in ("Engine", "Policy", "Data", "Asking", "Judge")
)

Adapters = Annotated[
    list[str] | None,
    engine_option(
        "--adapter",
        metavar="NAME=PATH",
        help="A LoRA adapter to load. With --upstream, one that vLLM already serves. Repeatable.",
    ),
]
Columns = Annotated[
    list[str] | None,
    _data("--column", metavar="COLUMN=NAME", help="The file's own name for a column. Repeatable."),
]
System = Annotated[str | None, Option(metavar="TEXT", help="A system prompt.")]
Use = Annotated[str | None, Option(metavar="NAME", help="The adapter or named model to ask.")]
ProfileOption = Annotated[
    Path | None,
    policy_option(metavar="FILE", help="A file from `demur calibrate`, or the name of a shipped profile."),
]
Config = Annotated[
    Path | None, Option(metavar="FILE", envvar="DEMUR_CONFIG", help="The settings file, if not ./demur.toml.")
]
Temperature = Annotated[float | None, _asking(min=0, max=2, help="The sampling temperature, 0 by default.")]
ServedAction = Annotated[EnforcedAction | None, policy_option(help="The action that will be served.")]
JudgeModel = Annotated[
    str | None, _judge(metavar="MODEL", help="A model that grades claims as right or wrong.")
]
JudgeUpstream = Annotated[
    str | None, _judge(metavar="URL", help="The judge's OpenAI-compatible base URL, if not the engine's.")
]

# Not "m": taking months for minutes would erase everything.
_AGO = re.compile(r"(\d{1,5}(?:\.\d+)?) ?(min|h|d|w)")
_UNITS = {"min": "minutes", "h": "hours", "d": "days", "w": "weeks"}

Dir = Annotated[Path, Argument(metavar="DIR", help="The folder of `demur serve --audit`.")]
Labels = Annotated[
    list[Path] | None,
    Option("--labels", metavar="FILE", help="A labelled sheet from `demur audit sample`. Repeatable."),
]


class Command(TyperCommand):
    """A setting's flag with a blank value counts as not given. Parsed, `--audit ""` would be the path `.`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        valued = (param for param in self.params if isinstance(param, TyperOption) and not param.is_flag)
        flags = {
            f for param in valued if param.name in ("config", *Settings.model_fields) for f in param.opts
        }
        end = args.index("--") if "--" in args else len(args)
        kept: list[str] = []
        for word in args[:end]:
            flag, equals, value = word.partition("=")
            if kept and kept[-1] in flags and is_blank(word):
                kept.pop()
            elif not (flag in flags and equals and is_blank(value)):
                kept.append(word)
        return super().parse_args(ctx, kept + args[end:])


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take a dataclass as one parameter, whose fields are its options."""
    own = signature(command).parameters
    groups = {
        name: signature(each.annotation).parameters
        for name, each in own.items()
        if isinstance(each.annotation, type) and is_dataclass(each.annotation)
    }

    @wraps(command)
    def run(**given: Any) -> None:
        gathered = {name: own[name].annotation(*map(given.pop, fields)) for name, fields in groups.items()}
        command(**given, **gathered)

    spread = [field for name, each in own.items() for field in groups.get(name, {name: each}).values()]
    run.__signature__ = Signature([each.replace(kind=each.KEYWORD_ONLY) for each in spread])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in spread}
    return run


@dataclass(frozen=True)
class EngineOptions:
    model: Annotated[
        str | None,
        engine_option(help="The model to load. With --upstream, the engine's model to use by default."),
    ] = None
    upstream: Annotated[
        str | None,
        engine_option(
            metavar="URL", help="The engine's base URL, with /v1. Without it, the embedded engine runs."
        ),
    ] = None
    checker: Annotated[
        str | None,
        engine_option(
            metavar="MODEL", help="A second model that checks replies, instead of the served model."
        ),
    ] = None
    config: Config = None

    def settings(self, **flags: Any) -> Settings:
        """Loads the settings. Options named as settings, and the given flags, overrule the other sources."""
        flags = {name: value for name, value in vars(self).items() if name in Settings.model_fields} | flags
        return load_settings(flags | {"adapters": _adapter_paths(flags.get("adapters"))}, self.config)


@dataclass(frozen=True)
class ServingOptions(EngineOptions):
    adapters: Adapters = None
    profile: ProfileOption = None
    method: Annotated[MethodName | None, policy_option(help="Where confidence comes from.")] = None
    threshold: Annotated[float | None, policy_option(help="From 0 to 1; higher withholds more.")] = None


@dataclass(frozen=True)
class RunOptions(EngineOptions):
    """The options of the commands that run over a file of questions."""

    columns: Columns = None
    separator: Annotated[
        str | None, _data(metavar="TEXT", help="The text that separates several answers in one cell.")
    ] = None
    limit: Annotated[int | None, _data(min=1, help="Use only this many rows, from the top.")] = None
    system: System = None
    max_tokens: Annotated[
        int | None, _asking(min=1, help="The most tokens in an answer, 256 by default.")
    ] = None
    concurrency: Annotated[int, _asking(min=1, help="How many rows to work on at once.")] = 32
    cache: Annotated[
        Path | None, _asking(metavar="DIR", help="Where replies are cached, if not ~/.cache/demur.")
    ] = None
    judge: Annotated[JudgeName | None, _judge(help="By default, a judge is chosen for each row.")] = None
    judge_model: JudgeModel = None
    judge_upstream: JudgeUpstream = None
    run_model_code: Annotated[
        bool, _judge("--run-model-code", help="Run code that the model wrote, with your rights.")
    ] = False

    def read(self, data: Path, settings: Settings) -> list[Row]:
        with needs_extra("eval", "Judging"):
            from demur.datasets.judges.panel import require_judgeable

        rows = read_rows(data, layout_of(self.columns, self.separator), print_note)[: self.limit]
        require_judgeable(
            rows, self.judge, has_model=bool(settings.judge_model), runs_code=self.run_model_code
        )
        return rows

    def open(
        self, settings: Settings, use: str | None = None, temperature: float | None = None
    ) -> AbstractAsyncContextManager["Runner"]:
        from demur.datasets.runner import open_runner

        return open_runner(
            settings,
            PromptOptions(use, self.system, temperature, self.max_tokens),
            show_progress,
            cache=self.cache or default_folder(),
            concurrency=self.concurrency,
            judge_name=self.judge,
            runs_code=self.run_model_code,
        )


def layout_of(pairs: list[str] | None, separator: str | None = None) -> Layout:
    columns = {}
    for pair in pairs or ():
        column, equals, name = pair.partition("=")
        if not equals or column not in COLUMNS:
            raise BadParameter(
                f"{pair!r} must be COLUMN=NAME, for one of {', '.join(COLUMNS)}", param_hint="--column"
            )
        columns[column] = name
    return Layout(columns, separator)


def _adapter_paths(pairs: list[str] | None) -> dict[str, Path] | None:
    paths: dict[str, Path] = {}
    for pair in pairs or ():
        name, equals, path = pair.partition("=")
        if not (name and equals) or name in paths:
            raise BadParameter(
                f"{pair!r} must be NAME=PATH, with a different NAME for each adapter", param_hint="--adapter"
            )
        if not is_blank(path):
            paths[name] = Path(os.path.expanduser(path))
    return paths or None


def a_share(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise BadParameter("must be between 0 and 1, such as 0.1 for 10%")
    return value


DeltaOption = Annotated[float, Option(callback=a_share, help="The chance that a certificate is false.")]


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


def recorded_name(profile: Path | None, kind: Kind | None) -> str | None:
    """Each section of a profile makes a promise of its own, and is recorded under a name of its own."""
    if not profile:
        return None
    sections = read_profile(profile).by_kind
    if kind not in sections and (kind or len(sections) > 1):
        raise BadParameter(
            f"must be one of the kinds that {profile} has: {', '.join(sections)}", param_hint="--kind"
        )
    return digest_of(sections[kind or next(iter(sections))])


KindOption = Annotated[
    Kind | None, Option(help="Only requests of this kind, and the profile's section for it.")
]


Since = Annotated[
    datetime | None,
    Option(
        parser=a_time, metavar="TIME", help="Only replies after this time: 7d, 12h, or a date or time in UTC."
    ),
]
User = Annotated[str | None, Option(callback=a_name, help="A user, as the requests named them.")]
Chat = Annotated[str | None, Option(callback=a_name, help="A chat's id, as the requests gave it.")]
