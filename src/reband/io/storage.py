"""Reading and writing, whatever the format. A file is a list of images; only TIFF has more than one."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from reband.image.image import Image
from reband.io.formats import TIFF, Format, detect_format
from reband.io.limits import CheckLimits, Header, describe_headers
from reband.memory import check_memory

# Each codec is imported when first needed: together they cost a tenth of a small job.


def read_file(path: Path, check_limits: CheckLimits = lambda headers: None) -> list[Image]:
    def check_headers(headers: list[Header]) -> None:
        check_limits(headers)
        check_memory(sum(header.byte_count for header in headers), f"reading {describe_headers(headers)}")

    format = detect_format(path)
    if format is TIFF:
        from reband.io.tiff import read_tiff

        return read_tiff(path, check_headers)
    from reband.io.raster import read_raster

    return [read_raster(path, format, check_headers)]


def write_file(
    file: BinaryIO, images: list[Image], format: Format, rename_sibling: Callable[[str], str] | None = None
) -> list[str]:
    """Write to an empty file, open for reading too, images that `check_holds` has passed.

    Returns what could not be carried. `rename_sibling` gives the names that the other files of an OME set get, if they
    are all written beside this one.
    """
    from reband.io.conversion import convert_picture

    images = [convert_picture(image, format) for image in images]
    omitted = [name for image in images for name in image.metadata.omitted]
    if format is TIFF:
        from reband.io.tiff_writing import write_tiff

        omitted += write_tiff(file, images, rename_sibling)
    else:
        from reband.io.raster import write_raster

        write_raster(file, images[0], format)
    return list(dict.fromkeys(omitted))
