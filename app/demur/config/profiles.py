"""Reads profiles from disk."""

from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json

from demur.core.errors import ConfigError
from demur.core.shipped import shipped_folder
from demur.core.validation import first_problem
from demur.policy.profile import FORMAT, Profile

SHIPPED_DEFAULT = Path("default")


def shipped_path(name: Path) -> Path | None:
    """Where the shipped profile of that name is, if there is one."""
    path = shipped_folder("models") / f"{name}.json"
    return path if name.name == str(name) and path.is_file() else None


def read_profile(name: Path) -> Profile:
    path = shipped_path(name) or name
    try:
        fields = from_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read the profile {path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"The profile {path} is not JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict) or not {"format", "free"} & set(fields):
        raise ConfigError(f"{path} is not a profile. `demur calibrate` writes one.")
    if isinstance(version := fields.get("format"), int) and version > FORMAT:
        raise ConfigError(f"The profile {path} has format {version}, which needs a later Demur.")
    try:
        return Profile.model_validate(fields)
    except ValidationError as error:
        field, problem = first_problem(error)
        raise ConfigError(f"{field} in the profile {path}: {problem}") from None
