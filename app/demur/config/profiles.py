"""Reads profiles from disk."""

from pathlib import Path

from demur.core.errors import ConfigError
from demur.core.shipped import shipped_folder
from demur.core.stored import read_json, validated
from demur.policy.profile import FORMAT, Profile

SHIPPED_DEFAULT = Path("default")


def shipped_path(name: Path) -> Path | None:
    """Where the shipped profile of that name is, if there is one."""
    path = shipped_folder("models") / f"{name}.json"
    return path if name.name == str(name) and path.is_file() else None


def read_profile(name: Path) -> Profile:
    path = shipped_path(name) or name
    fields = read_json(path, FORMAT)
    if not isinstance(fields, dict) or not {"format", "free"} & set(fields):
        raise ConfigError(f"{path} is not a profile. `demur calibrate` writes one.")
    return validated(fields, Profile, path)
