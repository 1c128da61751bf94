"""Which of a TIFF file's pages belong together, and whether they are all there."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

import tifffile
from tifffile import COMPRESSION, TiffFile, TiffPage, TiffPageSeries

from reband.errors import EXPECTED_ERRORS, RebandError
from reband.io.limits import Header, make_capacity_error

# What tifffile logs when pages are cut off, before it returns the rest or zeros.
SIGNS_OF_DAMAGE = (
    "page offset",
    "offset to",
    "corrupted tag",
    "missing data",
    "is missing",
    "failed to read",
    "incorrect S",
)
# The most that a codec can expand its input by. The others have no useful bound.
MAX_RATIOS = {COMPRESSION.NONE: 1, COMPRESSION.PACKBITS: 64, COMPRESSION.LZW: 4096, COMPRESSION.ZSTD: 32768}
MAX_RATIOS |= {COMPRESSION.ADOBE_DEFLATE: 1032, COMPRESSION.DEFLATE: 1032, COMPRESSION.LZMA: 8192}
IMAGEJ_COUNTS = {"c": "channels", "z": "slices", "t": "frames"}


@contextmanager
def raise_on_damage(file_size: int) -> Iterator[None]:
    """A link to a page exactly at the file's end is no damage: the acquisition stopped before it wrote that page."""
    thread, complaints = threading.get_ident(), []

    def listen(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        is_damage = any(sign in message for sign in SIGNS_OF_DAMAGE) and not message.endswith(f"offset {file_size}")
        if record.thread == thread and is_damage:
            complaints.append(message)
        return record.thread != thread

    tifffile.logger().addFilter(listen)
    try:
        yield
    except Exception as error:  # each codec has its own exception
        if isinstance(error, EXPECTED_ERRORS) and not complaints:
            raise
        complaints.append(str(error))
    finally:
        tifffile.logger().removeFilter(listen)
    if complaints:
        raise RebandError(f"damaged TIFF file ({complaints[0].rpartition('> ')[2]})")


def check_capacity(tiff: TiffFile, runs: list[list[TiffPageSeries]], headers: list[Header]) -> None:
    """Refuse a header that claims more pixels than the file can hold. A sparse page has empty segments, and may."""
    min_file_size = 0.0
    for series in (series for run in runs for series in run):
        page = series.keyframe
        if page.compression in MAX_RATIOS and all(page.databytecounts):
            bits = page.bitspersample if isinstance(page.bitspersample, int) else min(page.bitspersample)
            subsampling = 3 if page.is_subsampled else 1
            min_file_size += series.size * bits / 8 / subsampling / MAX_RATIOS[page.compression]  # type: ignore[index]
    if min_file_size > tiff.filehandle.size:
        raise make_capacity_error("TIFF", headers, tiff.filehandle.size)


def correct_imagej_counts(tiff: TiffFile) -> str:
    """Cut a description that declares more planes than there are down to the pages. Returns a warning if it did."""
    if not (metadata := tiff.imagej_metadata):
        return ""
    page, page_count = tiff.pages.first, len(tiff.pages)
    order = str(metadata.get("order", "czt")).lower()
    counts = {
        name: int(metadata.get(name, 1))
        for name in map(IMAGEJ_COUNTS.__getitem__, order if sorted(order) == list("ctz") else "czt")
    }
    if counts["channels"] == page.samplesperpixel:  # Bio-Formats declares samples as channels
        counts["channels"] = 1
    declared_count = math.prod(counts.values()) if math.prod(counts.values()) > 1 else int(metadata.get("images", 1))
    # ImageJ's largest stacks have one directory, and only their description tells what is missing.
    contiguous_count = (tiff.filehandle.size - page.dataoffsets[0]) // max(1, page.nbytes) if page.is_final else 0
    if declared_count <= (contiguous_count if page_count == 1 else 0) or declared_count <= page_count:
        return ""
    if page_count == 1 and contiguous_count > 1 and tiff.filehandle.size > 2 * page.nbytes + (1 << 16):
        raise RebandError(
            f"damaged TIFF file (it is truncated, after {contiguous_count:,} of {declared_count:,} planes)"
        )
    remaining_count = page_count
    for name, count in counts.items():
        metadata[name] = min(count, remaining_count)
        remaining_count //= metadata[name]
    if math.prod(metadata[name] for name in counts) != page_count:  # it stopped within a volume
        metadata |= {"channels": 1, "slices": page_count, "frames": 1}
    if metadata["channels"] != counts["channels"]:
        for name in ("LUTs", "Ranges", "mode"):
            metadata.pop(name, None)
    if isinstance(metadata.get("Labels"), list):
        del metadata["Labels"][page_count:]
    metadata["images"] = page_count
    return f"it holds {page_count:,} of {declared_count:,} planes that its ImageJ description declares"


def validate_data_offsets(tiff: TiffFile, runs: list[list[TiffPageSeries]]) -> None:
    """Some codecs fill in what is missing without a word."""
    size = tiff.filehandle.size
    for page in (page for run in runs for series in run for page in series.pages if page is not None):
        if any(start + count > size for start, count in zip(page.dataoffsets, page.databytecounts, strict=False)):
            raise RebandError("damaged TIFF file (it is truncated)")


def group_series(tiff: TiffFile) -> list[list[TiffPageSeries]]:
    """Every page, in order. A run of several series is a stack that was written a piece at a time."""
    described = [level for series in tiff.series for level in series.levels]
    covered = sum(each.size // max(1, each.keyframe.size) for each in described if not each.keyframe.is_subifd)
    kind = described[0].kind if described else None
    if kind == "ome":
        known = {page.offset for each in described for page in each.pages if page is not None}
        described += [
            each for page in tiff.pages if page.offset not in known for each in _make_page_series(page.aspage())
        ]
    elif (
        kind in ("generic", "uniform")
        or covered < len(tiff.pages)
        or (kind == "scanimage" and covered > len(tiff.pages))
    ):
        described = [each for page in tiff.pages for each in _make_page_series(page.aspage())]
    if not described or not all(each.size for each in described):
        raise RebandError("damaged TIFF file (it holds no image)")
    return [list(run) for _, run in groupby(described, _get_grouping_key)]


def _make_page_series(page: TiffPage) -> list[TiffPageSeries]:
    pages = [page, *(child.aspage() for child in page.pages or [])]
    levels = [TiffPageSeries([each], each.shape, each.dtype, each.axes, kind="generic") for each in pages]
    levels[0].levels = levels
    return levels


def _get_grouping_key(series: TiffPageSeries) -> object:
    page = series.keyframe
    if series.kind not in ("generic", "shaped") or page.subifds or page.is_subifd or page.is_reduced:
        return id(series)
    return series.shape, series.axes, series.dtype, page.photometric, page.extrasamples, page.bitspersample
