"""The one exception that stands for bad input rather than for a fault in reband."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class RebandError(ValueError):
    """Something the user can fix; the message is one line that names the cause."""


EXPECTED_ERRORS = (RebandError, OSError, MemoryError)


def describe_error(error: BaseException) -> str:
    """One line for an error that is not reband's fault."""
    if isinstance(error, MemoryError):
        return "not enough memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if isinstance(error.filename, str) else error.strerror
    return str(error)


@contextmanager
def prefix_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except RebandError as error:
        raise RebandError(f"{path}: {error}") from None


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise RebandError(f"{error.name} is missing; install reband with its '{extra}' extra") from None
