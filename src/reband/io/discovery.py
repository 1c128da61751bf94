"""The images in a directory."""

import errno
import os
from collections.abc import Callable
from pathlib import Path

from reband.io.formats import ADVICE, get_format_by_suffix

# Thumbnails, resource forks and deleted files: of Synology, QNAP, macOS archives and Windows.
SYSTEM_DIRECTORIES = {"@eadir", "#recycle", "#snapshot", "@__thumb", "@recycle", "@recently-snapshot", "__macosx"}
SYSTEM_DIRECTORIES |= {"$recycle.bin", "system volume information"}


def _raise(error: OSError) -> None:
    raise error


def find_images(directory: Path, on_error: Callable[[OSError], None] = _raise) -> list[Path]:
    """Every image at any depth, in name order; those that cannot be read too, so that they get reported.

    Hidden and system directories below `folder` are skipped.
    """
    if not directory.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(directory))
    found, visited = [], set()
    for parent, directories, names in os.walk(directory, onerror=on_error, followlinks=True):
        here = Path(parent).resolve()
        # A link back into the tree would list its images twice, or for ever.
        if here in visited or (Path(parent) != directory and _links_within(Path(parent), directory)):
            directories.clear()
            continue
        visited.add(here)
        directories[:] = sorted(
            name for name in directories if not (name.startswith(".") or name.lower() in SYSTEM_DIRECTORIES)
        )
        for path in (Path(parent, name) for name in names):
            # macOS keeps a file's attributes in "._NAME" on other file systems.
            if (get_format_by_suffix(path) or path.suffix.lower() in ADVICE) and not path.name.startswith("._"):
                found.append(path)
    return sorted(found)


def _links_within(path: Path, directory: Path) -> bool:
    target, root = path.resolve(), directory.resolve()
    return path.is_symlink() and (target.is_relative_to(root) or root.is_relative_to(target))
