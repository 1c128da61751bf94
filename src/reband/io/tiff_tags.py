"""Which of a TIFF page's tags are carried, and keeping them true when the image is resized."""

import re
from contextlib import suppress

import numpy as np

from reband.io import exif
from reband.io.exif import Directory, Entry

DESCRIPTION, SOFTWARE, ARTIST, XMP, ICC = 270, 305, 315, 700, 34675
X_POSITION, Y_POSITION, CFA_PERIOD, PHOTOSHOP, GDAL_METADATA, GDAL_NODATA = 286, 287, 33421, 34377, 42112, 42113
PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, GEO_KEYS, RATIONAL_POLYNOMIALS = 33550, 33922, 34264, 34735, 50844
RASTER_TYPE_KEY, PIXEL_IS_POINT = 1025, 2
FIRST_PRIVATE, IFD_TYPES, DOUBLE = 32768, (13, 18), 12

EXIF_TAGS = {DESCRIPTION, 271, 272, 274, SOFTWARE, 306, ARTIST, 318, 319, 18246, 18249, 33432, exif.EXIF, exif.GPS}
EXIF_TAGS |= set(range(40091, 40096))
# They describe how the pixels are stored, and the writer sets its own.
STORAGE_TAGS = {
    *range(254, 267),
    273,
    *range(277, 280),
    *range(282, 285),
    288,
    289,
    292,
    293,
    296,
    317,
    *range(320, 331),
}
STORAGE_TAGS |= {338, 339, 347, 400, *range(512, 522), *range(529, 533), 32995, 32996, 32997, 32998, 50674}
SAMPLE_RANGE_TAGS = {280, 281, 340, 341}  # their type follows the samples'
IMAGEJ_TAGS = {50838, 50839}
# They point into the file, depend on its byte order, or hold the unrestored pixels.
UNMOVABLE_TAGS = dict.fromkeys([33471, 33560], "Olympus's tags") | dict.fromkeys(
    range(33628, 33632), "MetaMorph's tags"
)
UNMOVABLE_TAGS |= {
    34412: "Zeiss LSM's tag",
    37706: "TVIPS's tag",
    43314: "NIH Image's tag",
    37724: "Photoshop's layers",
}
UNMOVABLE_TAGS |= {52545: "content credentials"}
FEI_TAGS = {34680, 34682}
SIZE_INDEPENDENT_TAGS = {CFA_PERIOD, 33422, GEO_KEYS, 34736, 34737, GDAL_METADATA, GDAL_NODATA, exif.IPTC}
# Keys in vendors' texts (FEI, ScanImage, Aperio, MetaMorph, Bio-Formats), by the power of the factor that scales them.
VENDOR_KEYS = {
    -1: rb"PixelWidth|PixelHeight|MPP|spatial-calibration-[xy]|PhysicalSize[XY]",
    1: rb"Resolution[XY]|DatabarHeight|pixelsPerLine|linesPerFrame|AppMag|pixel-size-[xy]|Size[XY]",
}
ASSIGNMENT = rb' *= *"?|": *|" type="\w+" value="'  # in INI or XML, in JSON, and in MetaMorph's properties


def select_tags(tags: Directory) -> tuple[Directory, list[str]]:
    """All that can move to another TIFF, and the names of those that cannot."""
    selected: Directory = {}
    omitted = []
    for code, tag in tags.items():
        if code in STORAGE_TAGS or code == ICC:
            continue
        if code in UNMOVABLE_TAGS or (isinstance(tag, Entry) and tag.type in IFD_TYPES):
            omitted.append(UNMOVABLE_TAGS.get(code, f"TIFF tag {code}"))
        elif code == GDAL_METADATA and isinstance(tag, Entry):  # restoring changes the statistics that GDAL caches
            selected[code] = make_text_entry(re.sub(rb'(?s)\s*<Item name="STATISTICS_.*?</Item>', b"", tag.value))
        else:
            selected[code] = tag
    return selected, omitted


def make_text_entry(text: bytes) -> Entry:
    text = text.rstrip(b"\0") + b"\0"
    return Entry(exif.ASCII, len(text), text)


def read_no_data_values(tags: Directory, dtype: np.dtype) -> tuple[float, ...]:
    """GDAL's marker, as a value of `dtype`."""
    with suppress(KeyError, ValueError):
        tag = tags[GDAL_NODATA]
        value = float(tag.value.rstrip(b"\0").replace(b",", b".") if isinstance(tag, Entry) else "")
        if dtype.kind == "f" and np.isfinite(value):
            limit = float(np.finfo(dtype).max)  # writers round it to a few digits
            return (float(np.copysign(limit, value) if abs(value) > 0.99999 * limit else dtype.type(value)),)
        if dtype.kind in "uib" and value.is_integer():
            return (value,)
    return ()


def scale_tags(tags: Directory, factor: float, is_calibrated: bool) -> tuple[Directory, list[str]]:
    """For an image that was resized by `factor`. A private tag that we cannot read may state a size, and is removed."""
    scaled: Directory = {}
    for code, tag in tags.items():
        if not isinstance(tag, Entry):
            scaled[code] = tag
        elif code in (PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, RATIONAL_POLYNOMIALS):
            with suppress(ValueError, IndexError):
                scaled[code] = _scale_georeference(code, tag, factor, _is_pixel_a_point(tags))
        elif code in (DESCRIPTION, SOFTWARE, ARTIST, *FEI_TAGS):
            value = scale_vendor_text(tag.value, factor)
            scaled[code] = Entry(tag.type, len(value), value)
        elif code in (X_POSITION, Y_POSITION) and not is_calibrated:  # at the same dpi the page grows
            scaled[code] = exif.scale_entry(tag, factor)
        elif code < FIRST_PRIVATE or code in EXIF_TAGS or code in SIZE_INDEPENDENT_TAGS:
            scaled[code] = tag
    return scaled, [f"TIFF tag {code}" for code in tags if code not in scaled]


def scale_vendor_text(text: bytes, factor: float) -> bytes:
    for power, keys in VENDOR_KEYS.items():
        text = re.sub(
            rb"\b((?:" + keys + rb")(?:" + ASSIGNMENT + rb"))(\d+\.?\d*(?:[eE][-+]?\d+)?)",
            lambda match, power=power: match[1] + f"{float(match[2]) * factor**power:.10g}".encode(),  # type: ignore[misc]
            text,
        )
    return text


def _is_pixel_a_point(tags: Directory) -> bool:
    tag = tags.get(GEO_KEYS)
    keys = np.frombuffer(tag.value if isinstance(tag, Entry) else b"", "<u2")
    return [RASTER_TYPE_KEY, 0, 1, PIXEL_IS_POINT] in keys[: len(keys) // 4 * 4].reshape(-1, 4).tolist()


def _scale_georeference(code: int, tag: Entry, factor: float, is_point: bool) -> Entry:
    """A raster coordinate x becomes factor * x + shift. It counts from a pixel's corner, or from its centre."""
    if tag.type != DOUBLE:
        raise ValueError(f"tag {code} has type {tag.type}")
    values = np.frombuffer(tag.value, "<f8").copy()
    shift = (factor - 1) / 2 if is_point or code == RATIONAL_POLYNOMIALS else 0
    if code == PIXEL_SCALE:
        values[:2] /= factor
    elif code == TIE_POINTS:
        points = values.reshape(-1, 6)
        points[:, :2] = factor * points[:, :2] + shift
    elif code == TRANSFORMATION:
        matrix = values.reshape(4, 4)
        matrix[:, :2] /= factor
        matrix[:, 3] -= shift * matrix[:, :2].sum(axis=1)
    else:  # the offsets, then the scales, of the line and the sample
        values[[2, 3]], values[[7, 8]] = factor * values[[2, 3]] + shift, factor * values[[7, 8]]
    return tag._replace(value=values.tobytes())
