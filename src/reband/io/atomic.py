"""Writing so that a kill or a full disk never leaves part of a file."""

import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from reband.errors import RebandError


@contextmanager
def atomic_write(path: Path, *, overwrite: bool = False, source: Path | None = None) -> Iterator[BinaryIO]:
    """A file that appears under `path` only if the block ends well. Entering proves that it can be written.

    It is readable by no one who cannot read the `source` that it is made from, or the file that it replaces.
    """
    validate_output_path(path, overwrite)
    # Where the system allows, the file has no name until it is whole, so that even a kill leaves nothing.
    temporary = path.with_name(f".reband-{secrets.token_hex(8)}.partial")
    try:
        _make_directory(path.parent, source and source.absolute().parent)
        templates = [template for template in (source, path) if template and template.exists()]
        mode = _compute_mode(0o666, templates, path.parent) & (_compute_reach(source, path) if source else 0o777)
        nameless = _open_nameless(path.parent, mode)
        opener = partial(os.open, mode=mode) if nameless is None else lambda *_: nameless
        file = open(temporary, "x+b", opener=opener)  # noqa: SIM115
    except OSError as error:
        raise RebandError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless is not None:
                # Passing a descriptor makes Python call linkat, which follows the link under /proc.
                os.link(f"/proc/self/fd/{nameless}", temporary, src_dir_fd=nameless)
        validate_output_path(path, overwrite)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def validate_output_path(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise RebandError(f"cannot write {path}: it is a folder")
    if not overwrite and os.path.lexists(path):
        raise RebandError(f"{path} exists; pass --overwrite to replace it")


def _make_directory(directory: Path, source_directory: Path | None) -> None:
    """A new directory is no more open than the source's at the same height."""
    if not directory.is_dir() and directory != directory.parent:
        _make_directory(directory.parent, source_directory and source_directory.parent)
        templates = [source_directory] if source_directory else []
        directory.mkdir(_compute_mode(0o777, templates, directory.parent), exist_ok=True)


def _compute_mode(mode: int, templates: list[Path], directory: Path) -> int:
    """`mode` for a new entry in `directory`, less what a template denies to its group or to others."""
    if os.name != "posix":
        return mode
    parent = directory.stat()
    group_id = parent.st_gid if parent.st_mode & stat.S_ISGID or sys.platform != "linux" else os.getegid()
    for template in templates:
        status = template.stat()
        group_bits, other_bits = status.st_mode >> 3 & 7, status.st_mode & 7
        # In another group the members differ. With an access control list, the group's bits are only an upper bound.
        if status.st_gid != group_id or _has_access_list(template):
            group_bits = other_bits = group_bits & other_bits
        mode &= stat.S_IRWXU | group_bits << 3 | other_bits
    return mode


def _compute_reach(source: Path, destination: Path) -> int:
    """The permission bits of those who can traverse the directories that lead to `source` and not to `destination`."""
    mask = 0o777
    for directory in {*source.resolve().parents} - {*destination.resolve().parents} if os.name == "posix" else ():
        mode = _compute_mode(0o777, [directory], destination.parent)
        mask &= stat.S_IRWXU | stat.S_IRWXG * bool(mode & stat.S_IXGRP) | stat.S_IRWXO * bool(mode & stat.S_IXOTH)
    return mask


def _has_access_list(path: Path) -> bool:
    with suppress(OSError, AttributeError):
        return "system.posix_acl_access" in os.listxattr(path)
    return False


def _open_nameless(directory: Path, mode: int) -> int | None:
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):  # not every file system has them
            return os.open(directory, os.O_TMPFILE | os.O_RDWR, mode)
    return None
