"""Reading TIFF: plain, BigTIFF, ImageJ and OME."""

import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Literal
from xml.etree.ElementTree import ParseError

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, RESUNIT

from reband.errors import RebandError
from reband.image.image import Image
from reband.image.metadata import Metadata
from reband.io import exif, ome, tiff_tags
from reband.io.limits import CheckLimits, Header
from reband.io.tiff_layout import OmeDescription, TiffLayout
from reband.io.tiff_pages import (
    check_capacity,
    correct_imagej_counts,
    group_series,
    raise_on_damage,
    validate_data_offsets,
)
from reband.io.tiff_tags import CFA_PERIOD, DESCRIPTION, EXIF_TAGS, ICC, IMAGEJ_TAGS, XMP

LOSSLESS = {COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ZSTD, COMPRESSION.LZMA}
DECODED_AS_RGB = {COMPRESSION.JPEG, COMPRESSION.OJPEG}
COLOURS: dict[int, Literal["grey", "rgb", "cmyk"]] = {
    PHOTOMETRIC.MINISWHITE: "grey",
    PHOTOMETRIC.MINISBLACK: "grey",
    PHOTOMETRIC.CFA: "grey",
    PHOTOMETRIC.MASK: "grey",
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.SEPARATED: "cmyk",
}
SCANIMAGE_HEADER_OFFSET, SCANIMAGE_MAGIC = 16, b"\1\3\3\7"
SCREEN_DPI, FINEST_SCANNER_DPI = 72, 9600  # the resolutions of documents and photographs lie between


@dataclass(frozen=True)
class _Source:
    tiff: tifffile.TiffFile
    reader: exif.Reader
    description: OmeDescription | None


def read_tiff(path: Path, check_limits: CheckLimits) -> list[Image]:
    with raise_on_damage(path.stat().st_size), path.open("rb") as file:
        description = _read_ome_description(file, path)
        file.seek(0)
        # Micro-Manager's own readers would pull in the neighbouring files, and bypass the OME description.
        # The one for classic ScanImage files would guess the pages' offsets, and is not needed below 4 GB.
        options: dict[str, Any] = {"is_mmstack": False, "is_ndtiff": False, "is_scanimage": False}
        with tifffile.TiffFile(
            file, omexml=description.xml if description else None, is_ome=bool(description), **options
        ) as tiff:
            tiff.is_scanimage = tiff.pages.first.is_scanimage and tiff.is_bigtiff  # type: ignore[attr-defined]
            warning = "" if description else correct_imagej_counts(tiff)
            runs = group_series(tiff)
            headers = [Header((len(run), *run[0].shape), f"I{run[0].axes}", run[0].dtype) for run in runs]
            check_capacity(tiff, runs, headers)
            check_limits(headers)
            validate_data_offsets(tiff, runs)
            source = _Source(tiff, exif.Reader(file), description)
            first, *others = (_read_run(source, run) for run in runs)
    return [replace(first, metadata=replace(first.metadata, warning=warning)), *others]


def _read_ome_description(file: BinaryIO, path: Path) -> OmeDescription | None:
    """tifffile would allocate for every declared plane without validation, and open the other files of a set."""
    with tifffile.TiffFile(file, is_scanimage=False) as tiff:

        def get_page_size(index: int) -> tuple[int, int]:
            page = tiff.pages.get(index).aspage()
            return page.imagewidth, page.imagelength

        with suppress(ParseError):  # its pages are then read as plain ones
            return (
                ome.read_description(tiff.ome_metadata, path, len(tiff.pages), get_page_size)
                if tiff.ome_metadata
                else None
            )
    return None


def _read_run(source: _Source, run: list[tifffile.TiffPageSeries]) -> Image:
    """One image, so that the pieces share their statistics; each keeps its own metadata."""
    pieces = (_read_series(source, series, in_run=len(run) > 1) for series in run)
    first = next(pieces)
    if len(run) == 1:
        return first
    pixels, metadata = np.empty((len(run), *first.pixels.shape), first.pixels.dtype), []
    for place, piece in zip(pixels, chain([first], pieces), strict=True):
        place[...] = piece.pixels
        metadata.append(piece.metadata)
    return replace(first, pixels=pixels, axes=f"I{first.axes}", metadata=replace(first.metadata, pieces=metadata))


def _read_series(source: _Source, series: tifffile.TiffPageSeries, in_run: bool) -> Image:
    page, image = series.keyframe, Image(series.asarray(), series.axes)
    photometric, colormap = page.photometric, page.colormap
    if "Y" not in image.axes or "X" not in image.axes:
        image = Image.from_array(image.pixels)
    bits, max_value, indices = page.bitspersample, None, image.pixels
    if photometric == PHOTOMETRIC.YCBCR and page.compression in DECODED_AS_RGB:
        photometric = PHOTOMETRIC.RGB
    elif photometric == PHOTOMETRIC.PALETTE and colormap is not None:
        if series.kind not in ("imagej", "ome") or not _is_ramp(colormap[:, : int(image.pixels.max()) + 2]):
            image, photometric, colormap = _expand_palette(image, colormap), PHOTOMETRIC.RGB, None
    elif photometric not in COLOURS:
        model = getattr(photometric, "name", photometric)
        raise RebandError(f"TIFF in the colour model {model} is not supported; convert it to RGB first")
    elif isinstance(bits, int) and bits < 8:
        table = np.linspace(0, 255, 2**bits).round().astype(np.uint8)
        image = replace(image, pixels=table[image.pixels.view(np.uint8)])
    elif isinstance(bits, int) and image.pixels.dtype.kind == "u" and bits < 8 * image.pixels.itemsize:
        max_value = 2**bits - 1

    shaped = _read_shaped_metadata(series)
    unnamed = shaped is not None and "axes" not in shaped
    # tifffile labels any array of three or four planes RGB, unless it was told otherwise.
    if "S" in image.axes and not (unnamed and page.planarconfig == PLANARCONFIG.SEPARATE):
        image, extras = replace(image, colour=COLOURS.get(photometric, "grey")), list(page.extrasamples)
        if (kind := next((kind for kind in extras if kind != EXTRASAMPLE.UNSPECIFIED), None)) is not None:
            index = image.size("S") - len(extras) + extras.index(kind)
            image = replace(image, alpha=index, premultiplied=kind == EXTRASAMPLE.ASSOCALPHA)
    options = _get_write_options(page) | {"photometric": photometric, "colormap": colormap}
    metadata = _read_metadata(source, series, options, stack=in_run or image.planes > 1)
    image = replace(image, metadata=replace(metadata, max_value=max_value), axes_guessed=unnamed and not in_run)
    if photometric == PHOTOMETRIC.MASK:  # GDAL's, for the page before
        return replace(image, alpha=0, axes_guessed=False)
    is_expanded = image.pixels is not indices and "S" not in series.axes
    return _convert_no_data_to_alpha(image, indices) if is_expanded and metadata.no_data_values else image


def _convert_no_data_to_alpha(image: Image, indices: np.ndarray) -> Image:
    """The marker was a stored index, and the colour that it expanded to can also be a valid pixel's."""
    metadata, layout = image.metadata, image.metadata.get_container(TiffLayout)
    assert layout is not None
    alpha = ~np.isin(indices, metadata.no_data_values) * np.uint8(255)
    pixels = np.concatenate([image.pixels.reshape(*indices.shape, -1), alpha[..., None]], -1)
    layout = replace(
        layout,
        options=layout.options | {"planarconfig": PLANARCONFIG.CONTIG, "extrasamples": [EXTRASAMPLE.UNASSALPHA]},
        tags={code: tag for code, tag in layout.tags.items() if code != tiff_tags.GDAL_NODATA},
        page_ndim=3,
    )
    metadata, axes = replace(metadata, container=layout, no_data_values=()), image.axes.removesuffix("S") + "S"
    return replace(image, pixels=pixels, axes=axes, alpha=pixels.shape[-1] - 1, metadata=metadata, axes_guessed=False)


def _is_ramp(colormap: np.ndarray) -> bool:
    """A smooth palette is a microscopist's display table, and the indices under it are intensities."""
    return bool(np.abs(np.diff(colormap.astype(int))).mean() < 0.03 * (65535 if colormap.max() > 255 else 255))


def _expand_palette(image: Image, colormap: np.ndarray) -> Image:
    table = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T
    indices = image.pixels.view(np.uint8) if image.pixels.dtype == bool else image.pixels
    if "S" not in image.axes:
        return Image(table[indices], f"{image.axes}S")
    indices, alpha = np.moveaxis(indices, image.axes.index("S"), 0)[:2]
    return Image(np.concatenate([table[indices], alpha[..., None]], -1), f"{image.axes.replace('S', '')}S")


def _read_shaped_metadata(series: tifffile.TiffPageSeries) -> dict[str, Any] | None:
    description = series.keyframe.shaped_description if series.kind == "shaped" else None
    return dict(tifffile.tifffile.shaped_description_metadata(description)) if description else None


def _get_write_options(page: tifffile.TiffPage) -> dict[str, Any]:
    compression = page.compression if page.compression in LOSSLESS else COMPRESSION.ADOBE_DEFLATE
    has_resolution = "XResolution" in page.tags and min(page.resolution) > 0
    unit = page.resolutionunit if page.resolutionunit in list(RESUNIT) else RESUNIT.NONE
    return {
        "compression": compression,
        "predictor": compression not in (COMPRESSION.NONE, COMPRESSION.PACKBITS) and page.predictor != 1,
        "planarconfig": page.planarconfig if page.samplesperpixel > 1 else None,
        "extrasamples": page.extrasamples or None,
        "tile": (page.tilelength, page.tilewidth) if page.is_tiled else None,
        "subfiletype": page.subfiletype,
        "resolution": page.resolution if has_resolution else None,
        "resolutionunit": unit if has_resolution else None,
    }


def _read_metadata(source: _Source, series: tifffile.TiffPageSeries, options: dict[str, Any], stack: bool) -> Metadata:
    tiff, page = source.tiff, series.keyframe
    directory = source.reader.tree(page.offset)
    tags, omitted = tiff_tags.select_tags(directory)
    if series.kind in ("imagej", "ome") or page.is_shaped or page.is_ome or page.is_imagej:  # that one is written anew
        tags.pop(DESCRIPTION, None)
        texts = [tag.value for tag in page.tags.getall(DESCRIPTION) or [] if isinstance(tag.value, str)]
        if page.is_shaped and (own_texts := [text for text in texts if text != page.shaped_description]):
            tags[DESCRIPTION] = tiff_tags.make_text_entry(own_texts[0].encode())
        if series.kind == "generic" and (page.is_ome or page.is_imagej):
            omitted.append("its OME or ImageJ description, which does not match its pages")
    if series.kind == "imagej":
        tags = {code: tag for code, tag in tags.items() if code not in IMAGEJ_TAGS}
    per_inch = {RESUNIT.INCH: 1, RESUNIT.CENTIMETER: 2.54}.get(options["resolutionunit"])
    dpi = (page.resolution[0] * per_inch, page.resolution[1] * per_inch) if per_inch else None
    imagej, shaped = tiff.imagej_metadata if series.kind == "imagej" else None, _read_shaped_metadata(series)
    if shaped is None and series.kind not in ("generic", "imagej", "ome", "scanimage"):  # a vendor's layout
        shaped = {"axes": series.axes}
    later_page_tags = _read_later_page_tags(source.reader, series)
    if later_page_tags and (series.kind == "imagej" or page.subifds or page.is_subifd):  # it is written in one piece
        if any(_extract_values(later).items() - _extract_values(directory).items() for later in later_page_tags):
            omitted.append("the tags of the pages after the first")
        later_page_tags = None
    layout = TiffLayout(
        options,
        {code: tag for code, tag in tags.items() if code not in EXIF_TAGS and code != XMP},
        tiff.is_bigtiff,
        imagej,
        source.description if series.kind == "ome" else None,
        shaped,
        levels=0 if page.is_subifd else sum(level.keyframe.is_subifd for level in series.levels[1:]),
        page_ndim=page.ndim + (page.photometric != options["photometric"] and "S" not in page.axes),
        sample_kind=series.dtype.kind,
        later_page_tags=later_page_tags,
        header=_read_scanimage_header(source.reader.file) if tiff.is_scanimage and page.index == 0 else b"",
    )
    document = series.kind == "generic" and per_inch == 1 and dpi is not None and min(dpi) >= SCREEN_DPI
    calibrated = series.kind == "ome" or "unit" in (imagej or {}) or max(dpi or [0]) > FINEST_SCANNER_DPI
    calibrated |= stack and not document and (bool(dpi) or page.resolution != (1, 1))
    icc, xmp, iptc, period = (
        entry.value if isinstance(entry := directory.get(code), exif.Entry) else None
        for code in (ICC, XMP, exif.IPTC, CFA_PERIOD)
    )
    mosaic_period = struct.unpack("<HH", period) if period and len(period) == 4 else None
    return Metadata(
        icc=icc,
        exif=exif.pack_block({code: tags[code] for code in tags.keys() & EXIF_TAGS}),
        xmp=xmp,
        iptc=iptc,
        dpi=dpi,
        calibrated=calibrated,
        no_data_values=tiff_tags.read_no_data_values(tags, series.dtype),
        mosaic_period=mosaic_period if mosaic_period and 0 < min(mosaic_period) <= max(mosaic_period) <= 8 else None,
        omitted=tuple(omitted),
        container=layout,
        is_reduced_copy=bool(page.is_reduced),
        is_imagej=imagej is not None,
        white_is_zero=options["photometric"] == PHOTOMETRIC.MINISWHITE,
    )


def _read_later_page_tags(reader: exif.Reader, series: tifffile.TiffPageSeries) -> list[exif.Directory] | None:
    """Such as each frame's time stamp."""
    if len(series.pages) * series.keyframe.size != series.size:  # one directory describes them all
        return None
    directories, distinct_values = [], dict[bytes, bytes]()  # ScanImage repeats its settings on every page
    for page in series.pages[1:]:
        tags = tiff_tags.select_tags(reader.tree(page.offset))[0] if page is not None and page.offset else {}
        for code, tag in tags.items():
            if isinstance(tag, exif.Entry):
                tags[code] = tag._replace(value=distinct_values.setdefault(tag.value, tag.value))
        directories.append(tags)
    return directories if any(directories) else None


def _extract_values(tags: exif.Directory) -> dict[int, bytes]:
    return {code: tag.value for code, tag in tags.items() if isinstance(tag, exif.Entry)}


def _read_scanimage_header(file: BinaryIO) -> bytes:
    file.seek(SCANIMAGE_HEADER_OFFSET)
    header = file.read(16)
    sizes = struct.unpack("<II", header[8:]) if header.startswith(SCANIMAGE_MAGIC) else ()
    return header + file.read(min(sum(sizes), 1 << 26)) if sizes else b""
