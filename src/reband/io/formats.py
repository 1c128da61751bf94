"""The file formats, and what each can hold."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reband.errors import RebandError
from reband.image.image import Image

JPEG_SEGMENT = 65533  # the most that one segment holds, its name included


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    signature: bytes  # a pattern for the file's first bytes
    types: tuple[str, ...] = ("uint8",)
    longest_side: int = 10_000_000  # libvips's own limit
    alpha: bool = True
    cmyk: bool = False


PNG = Format("PNG", (".png",), rb"\x89PNG\r\n\x1a\n", ("uint8", "uint16"))
JPEG = Format("JPEG", (".jpg", ".jpeg", ".jpe", ".jfif"), rb"\xff\xd8\xff", ("uint8",), 65500, False, True)
WEBP = Format("WebP", (".webp",), rb"RIFF....WEBP", ("uint8",), 16383)
AVIF = Format("AVIF", (".avif",), rb"....ftyp(....){0,8}avi[fs]", ("uint8", "uint16"), 16384)
TIFF = Format("TIFF", (".tif", ".tiff", ".btf", ".tf8", ".tf2", ".ptif"), rb"II[*+]\0|MM\0[*+]")
FORMATS = (PNG, JPEG, TIFF, WEBP, AVIF)

_UNREADABLE = {
    "HEIC is not supported; export it as JPEG, PNG or TIFF first": "heic heif hif",
    "camera RAW is not supported; develop it to a 16-bit TIFF first": (
        "3fr arw cr2 cr3 crw dcr dng erf fff gpr iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f"
    ),
    "this microscope format is not supported; export it as OME-TIFF first": (
        "czi dm3 dm4 dv ics ims lif lsm mrc nd2 ndpi oib oif oir qptiff scn stk svs vsi zvi"
    ),
    "this image format is not supported; convert it to PNG or TIFF first": (
        "apng bmp dcm exr fit fits gif hdr j2k jp2 jxl jxr mpo pbm pgm pnm ppm psb psd tga xcf"
    ),
}
ADVICE = {f".{suffix}": advice for advice, suffixes in _UNREADABLE.items() for suffix in suffixes.split()}


def get_format_by_suffix(path: Path) -> Format | None:
    return next((format for format in FORMATS if path.suffix.lower() in format.suffixes), None)


def detect_format(path: Path) -> Format:
    """The format of an existing file, by its content: downloads are often misnamed."""
    if path.exists() and not path.is_file():  # opening a pipe would wait for ever
        raise RebandError("not a regular file")
    with path.open("rb") as file:
        start = file.read(64)
    if path.suffix.lower() in ADVICE and not re.match(JPEG.signature, start):  # many RAW files look like TIFF
        raise RebandError(ADVICE[path.suffix.lower()])
    for format in FORMATS:
        if re.match(format.signature, start, re.DOTALL):
            return format
    if re.match(rb"....ftyp(hei|mif1)", start, re.DOTALL):
        raise RebandError(ADVICE[".heic"])
    raise RebandError("not a PNG, JPEG, TIFF, WebP or AVIF image" if start else "the file is empty")


def validate_representable(format: Format, images: list[Image], scale: int = 1, dtype: str | None = None) -> None:
    """Refuse what `format` could hold only by losing something."""
    image, metadata = images[0], images[0].metadata
    if format not in (AVIF, PNG) and metadata.colour_codes and not metadata.icc:
        raise RebandError(f"{format.name} cannot hold this file's colour space; name a .png file with -o")
    if format is TIFF:
        return
    stored = np.dtype(dtype or image.pixels.dtype).name
    side = max(image.size("Y"), image.size("X")) * scale
    colours = {"grey": 1, "rgb": 3, "cmyk": 4}[image.colour]
    losses = {
        "a stack or several pages": len(images) > 1 or image.planes > 1,
        f"{image.size('S')} channels": image.size("S") > colours + (image.alpha is not None),
        f"{stored} pixels": stored not in format.types
        or (format is AVIF and stored == "uint16" and not metadata.avif_bits),
        "a grey colour profile": format in (WEBP, AVIF) and (metadata.icc or b"")[16:20] == b"GRAY",
        "transparency": image.alpha is not None and not format.alpha,
        "premultiplied transparency": image.premultiplied,
        "CMYK": image.colour == "cmyk" and not format.cmyk,
        f"a side of {side} px (its limit is {format.longest_side})": side > format.longest_side,
        "this much EXIF": format is JPEG and len(metadata.exif or b"") + 6 > JPEG_SEGMENT,
    }
    for loss, found in losses.items():
        if found:
            raise RebandError(f"{format.name} cannot hold {loss}; name a .tif file with -o")
