"""Loads the prompt templates. Whatever is filled into one stays text."""

import hashlib
import re
from pathlib import Path

from jinja2 import FileSystemLoader, StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from demur.core.errors import ConfigError
from demur.core.shipped import shipped_folder

_SHIPPED = shipped_folder("prompts")
# The opening of a tag or of a special token: <reply>, <|im_end|>, </s>, [INST].
_MARKUP_OPENING = re.compile(r"<(?=[|｜/A-Za-z_])|\[(?=/?[A-Z_]{3,}+\])")


def as_text(value: object) -> str:
    """Breaks anything that a tokenizer or a template's reader would take for markup."""
    return _MARKUP_OPENING.sub(r"\g<0> ", str(value))


class Prompts:
    def __init__(self, overrides: Path | None = None) -> None:
        self._loader = FileSystemLoader([overrides, _SHIPPED] if overrides else _SHIPPED)
        self._environment = SandboxedEnvironment(
            loader=self._loader,
            undefined=StrictUndefined,
            finalize=as_text,
            trim_blocks=True,
            auto_reload=False,
        )
        known = sorted(path.name for path in _SHIPPED.glob("*.jinja"))
        for path in overrides.glob("*.jinja") if overrides else ():
            if path.name not in known:
                raise ConfigError(f"prompts: {path} replaces no prompt. The prompts are {', '.join(known)}.")
            try:
                self._environment.get_template(path.name)
            except (TemplateError, UnicodeError) as error:
                raise ConfigError(f"prompts: {path} is not a valid template: {error}") from error

    def digest(self, name: str) -> str:
        try:
            source, _, _ = self._loader.get_source(self._environment, f"{name}.jinja")
        except TemplateError:
            raise ConfigError(f"There is no prompt {name}.jinja.") from None
        return hashlib.sha256(source.encode()).hexdigest()[:16]

    def lines(self, name: str) -> list[str]:
        """Of a template that is a list."""
        return [line.strip() for line in self.render(name).splitlines() if line.strip()]

    def render(self, name: str, **values: object) -> str:
        try:
            return self._environment.get_template(f"{name}.jinja").render(values)
        except TemplateError as error:
            raise ConfigError(f"The prompt {name}.jinja cannot be filled in: {error}") from error
