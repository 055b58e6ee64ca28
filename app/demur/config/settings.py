"""Every setting, with its default. docs/configuration.md says what each does."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    DirectoryPath,
    Field,
    HttpUrl,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_core import from_json
from pydantic_settings import NoDecode

from demur.core.messages import JsonObject
from demur.policy.policy import MARKER, PolicyChanges
from demur.text.abstention import Style

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
BACKSLASH_HINT = (
    "In TOML, a backslash between double quotes starts an escape. "
    r"Write a path in single quotes, as in 'data\records', or with forward slashes."
)


def is_blank(value: object) -> bool:
    return isinstance(value, str) and not value.strip()


def _refuse_control_characters(path: object) -> object:
    if isinstance(path, str | Path) and (found := CONTROL_CHARACTER.search(str(path))):
        raise ValueError(f"has the control character {found[0]!r}. {BACKSLASH_HINT}")
    return path


_PRINTABLE = BeforeValidator(_refuse_control_characters)
PathSetting = Annotated[Path, _PRINTABLE]
ModelName = Annotated[str, _PRINTABLE]  # which may be a folder


class _Table(BaseModel, extra="forbid"):
    """A table of settings, in which a blank one is unset."""

    @classmethod
    def without_blanks(cls, values: JsonObject) -> JsonObject:
        """The values that are set. An unknown key stays, to be refused."""
        return {k: v for k, v in values.items() if not (k in cls.model_fields and cls._is_unset(k, v))}

    @staticmethod
    def _is_unset(name: str, value: object) -> bool:
        return value == "" if name == "stop" else is_blank(value)  # a reply can stop at a newline

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, values: object) -> object:
        return cls.without_blanks(values) if isinstance(values, dict) else values


def _fits_a_table_cell(marker: str) -> str:
    if any(character in marker for character in "\r\n|"):
        raise ValueError("must be one line of text, without a pipe")
    return marker


Marker = Annotated[str, AfterValidator(_fits_a_table_cell)]


class SamplingDefaults(_Table):
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    max_tokens: int | None = Field(None, ge=1)
    seed: int | None = None
    stop: str | list[str] | None = None
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)


class NamedModel(_Table, PolicyChanges):
    model: ModelName | None = None
    profile: PathSetting | None = None
    sampling: SamplingDefaults = SamplingDefaults()
    marker: Marker | None = None
    notice: str | None = None


class HaltDeclaration(_Table):
    """Declares a HALT adapter whose card the gateway cannot read, or overrules its card."""

    style: Style | None = None
    threshold: float | None = Field(None, ge=0, le=1)


class Settings(_Table, PolicyChanges):
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: int = Field(1, ge=1, le=256)
    heartbeat: float = Field(10, gt=0)
    grace: float = Field(20, ge=0)
    max_requests: int = Field(2048, ge=1)
    api_keys: Annotated[list[SecretStr], NoDecode] = Field(default_factory=list)
    allow_no_key: bool = False
    cors_origins: Annotated[list[str], NoDecode] = Field(default_factory=list)
    playground: bool = True
    log_format: Literal["auto", "json", "text"] = "auto"

    model: ModelName | None = None
    upstream: HttpUrl | None = None
    upstream_key: SecretStr | None = None
    vllm: bool = False
    vllm_program: PathSetting | None = None
    vllm_flags: list[str] = Field(default_factory=list)
    connect_timeout: float = Field(5, gt=0)
    idle_timeout: float = Field(120, gt=0)
    adapters: dict[str, PathSetting] = Field(default_factory=dict)
    halt: dict[str, HaltDeclaration] = Field(default_factory=dict)
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"

    profile: PathSetting | None = None
    on_mismatch: Literal["error", "estimate"] = "error"
    probe_interval: float = Field(60, ge=0)

    checker: ModelName | None = None
    checker_upstream: HttpUrl | None = None
    checker_key: SecretStr | None = None
    entailment_model: ModelName | None = None
    samples: int = Field(5, ge=1, le=32)
    max_check_calls: int = Field(64, ge=1)

    fallback_model: ModelName | None = None
    fallback_upstream: HttpUrl | None = None
    fallback_key: SecretStr | None = None

    judge_model: ModelName | None = None
    judge_upstream: HttpUrl | None = None
    judge_key: SecretStr | None = None

    models: dict[str, NamedModel] = Field(default_factory=dict)
    lock: bool = False
    hide_engine_models: bool = False
    marker: Marker = MARKER
    notice: str | None = None
    hold_tools: Annotated[list[str], NoDecode] = Field(default_factory=list)
    show_reasoning: bool = False
    check_not_factual: bool = False
    on_skip: Literal["pass", "error"] = "pass"
    on_failure: Literal["error", "pass"] = "error"
    check_timeout: float = Field(300, gt=0)
    prompts: Annotated[DirectoryPath, _PRINTABLE] | None = None

    shadow: bool = False
    audit: PathSetting | None = None
    audit_rate: float = Field(1, gt=0, le=1)
    audit_max_mb: float = Field(1024, ge=1, allow_inf_nan=False)
    audit_days: float = Field(30, gt=0, le=36500)
    audit_user_header: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$")
    audit_chat_header: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$")

    def for_operator(self) -> Self:
        """The settings for the operator's own commands: no lock, no hidden models and no shadow trial."""
        return self.model_copy(update={"lock": False, "hide_engine_models": False, "shadow": False})

    def without_fallback(self) -> Self:
        """For a command that never escalates, and so need not load a second model."""
        return self.model_copy(update={"fallback_model": None, "fallback_upstream": None})

    def for_engine_alone(self) -> Self:
        """The settings less those for serving, which may name files that are about to be made."""
        serving = ("adapters", "halt", "profile", "models", "hide_engine_models", *PolicyChanges.model_fields)
        return self.without_fallback().model_copy(update=Settings().model_dump(include=set(serving)))

    @field_validator("adapters", mode="before")
    @classmethod
    def _drop_blank_adapters(cls, paths: object) -> object:
        return {k: v for k, v in paths.items() if not is_blank(v)} if isinstance(paths, dict) else paths

    @field_validator("upstream_key", "checker_key", "fallback_key", "judge_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        text = key.get_secret_value().strip() if key else ""  # a key read from a file ends in a newline
        if not (text.isascii() and text.isprintable()):
            raise ValueError("must be printable ASCII")
        return SecretStr(text) if text else None

    @field_validator("api_keys", "cors_origins", "hold_tools", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        if value.lstrip().startswith("["):
            return from_json(value)
        return re.findall(r"[^,\s]+", value) or [""]

    @field_validator("api_keys")
    @classmethod
    def _are_keys(cls, keys: list[SecretStr]) -> list[SecretStr]:
        if not all(re.fullmatch(r"[!-~]+", key.get_secret_value()) for key in keys):
            raise ValueError("each must be printable ASCII, not empty and without spaces")
        return keys

    @field_validator("cors_origins")
    @classmethod
    def _are_origins(cls, origins: list[str]) -> list[str]:
        origins = [origin.lower().removesuffix("/") for origin in origins]  # as a browser sends them
        if not all(re.fullmatch(r"\*|[a-z-]+://[^/*\s]+", origin) for origin in origins):
            raise ValueError("each must be like https://chat.example.com, with no path, or *")
        return origins

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.upstream and self.upstream.password and self.upstream_key:
            raise ValueError(
                "A password in `upstream` and `upstream_key` need the same header. Give only one."
            )
        if self.vllm and self.upstream:
            raise ValueError("`vllm` starts an engine, and `upstream` names one that runs. Give only one.")
        escalates = "escalate" in (self.action, *(named.action for named in self.models.values()))
        if (self.fallback_upstream or escalates) and not self.fallback_model:
            raise ValueError(
                "`escalate` and fallback_upstream need `fallback_model`, the model that answers instead."
            )
        if self.checker_upstream and not self.checker:
            raise ValueError("checker_upstream needs `checker`, the name of the model to ask there.")
        if self.hide_engine_models and not self.models:
            raise ValueError("hide_engine_models leaves nothing to serve. Add a [models.NAME] table.")
        return self
