"""The base of everything that is read from a recipe or a card."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from reband.errors import RebandError


class Schema(BaseModel):
    # Validators are built on first use, which keeps them out of the command's start-up.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def from_toml(cls, name_or_file: str | Path, bundled_directory: Path) -> Self:
        kind, bundled = cls.__name__.lower(), {path.stem: path for path in sorted(bundled_directory.glob("*.toml"))}
        path = bundled.get(str(name_or_file), Path(name_or_file))
        if not path.is_file():
            raise RebandError(f"{name_or_file}: no such {kind} file; the bundled ones are {', '.join(bundled)}")
        try:
            return cls.model_validate(cls.read_fields(path))
        except ValidationError as error:
            raise RebandError(f"{path}: {describe_validation_error(error)}") from None

    @classmethod
    def read_fields(cls, path: Path) -> dict[str, Any]:
        return read_toml(path, cls.__name__.lower())


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    """`kind` names the file in error messages."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise RebandError(f"{path}: not UTF-8 text; save the {kind} as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise RebandError(f"{path}: not valid TOML: {error}") from None


def describe_validation_error(error: ValidationError) -> str:
    """One line that names the offending key; an unknown key comes first, as a typo explains the rest."""
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    message = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
    message = message.removeprefix("Value error, ")
    where = ".".join(str(part) for part in problem["loc"])
    return f"{where}: {message}" if where else message
