"""Writing TIFF in the flavour and layout that it was read in."""

import json
import os
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from reband.image.image import Image
from reband.io import exif, ome, tiff_tags
from reband.io.tiff_layout import TiffLayout
from reband.io.tiff_tags import DESCRIPTION, SAMPLE_RANGE_TAGS, SOFTWARE, XMP

CLASSIC_LIMIT = 2**32 - 2**25
CHILD_NAMES = {exif.EXIF: "ExifTag", exif.GPS: "GPSTag"}
# ImageJ's entries that tifffile derives from the array, and those that hold pixel coordinates.
IMAGEJ_DERIVED = {"ImageJ", "images", "channels", "slices", "frames", "order"}
IMAGEJ_DRAWINGS = {"ROI", "Overlays"}


def write_tiff(file: BinaryIO, images: list[Image], rename_sibling: Callable[[str], str] | None) -> list[str]:
    """Returns what could not be carried."""
    images = [piece for image in images for piece in _split_pieces(image)]
    layouts = [
        _adapt_layout(image.metadata.get_container(TiffLayout) or _make_plain_layout(image), image) for image in images
    ]
    imagej, size = layouts[0].imagej is not None, sum(image.pixels.nbytes for image in images)
    growth = 1 if layouts[0].options.get("compression", COMPRESSION.NONE) == COMPRESSION.NONE else 1.5
    big = (layouts[0].big or size * growth > CLASSIC_LIMIT) and not imagej  # ImageJ has its own way
    children: list[tuple[int, exif.Directory]] = []
    omitted = [name for image in images for name in image.metadata.omitted]
    if images[0].scale_factor != 1 and IMAGEJ_DRAWINGS & {*(layouts[0].imagej or ())}:
        omitted.append("ImageJ's regions and overlays")
    page = sublevels = 0
    with tifffile.TiffWriter(file, bigtiff=big, byteorder="<", imagej=imagej, ome=False) as writer:
        writer.filehandle.write(_scale_header(layouts[0].header, images[0].scale_factor))
        for image, layout in zip(images, layouts, strict=True):
            for index, (pixels, tags) in enumerate(
                _split_pages(_transpose_for_imagej(image) if imagej else image, layout)
            ):
                if image.scale_factor != 1:
                    tags, names = tiff_tags.scale_tags(tags, image.scale_factor, image.metadata.calibrated)
                    omitted += [name for name in names if name not in omitted]
                options = _make_write_options(image, layout, tags, is_first_page=index == 0)
                if layout.ome and page == index == 0:
                    options["description"], names = ome.write_description(layout.ome, images, rename_sibling)
                    omitted += names
                writer.write(pixels > 127 if options["photometric"] == PHOTOMETRIC.MASK else pixels, **options)
                if not sublevels:
                    children.append((page + index, {code: tags[code] for code in tags.keys() & CHILD_NAMES.keys()}))
            page, sublevels = (page, sublevels - 1) if sublevels else (page + image.planes, layout.levels)
    _append_children(file, [(page, found) for page, found in children if found], big)
    return omitted


def _split_pages(image: Image, layout: TiffLayout) -> Iterator[tuple[np.ndarray, exif.Directory]]:
    """The whole image at once, unless its pages have tags of their own."""
    tags = _collect_tags(image, layout)
    if layout.later_page_tags is None:
        return iter([(image.pixels, tags)])
    pages = image.pixels.reshape(-1, *image.pixels.shape[-layout.page_ndim :])
    return zip(pages, [tags, *layout.later_page_tags], strict=True)


def _scale_header(header: bytes, factor: float) -> bytes:
    """ScanImage's has a magic number, a version, the sizes of two texts, and those texts."""
    if not header or factor == 1:
        return header
    settings_size = int.from_bytes(header[8:12], "little")
    settings = tiff_tags.scale_vendor_text(header[16 : 16 + settings_size], factor)
    return header[:8] + struct.pack("<I", len(settings)) + header[12:16] + settings + header[16 + settings_size :]


def _split_pieces(image: Image) -> list[Image]:
    if image.metadata.pieces is None:
        return [image]
    pairs = zip(image.pixels, image.metadata.pieces, strict=True)
    return [replace(image, pixels=pixels, axes=image.axes[1:], metadata=metadata) for pixels, metadata in pairs]


def _adapt_layout(layout: TiffLayout, image: Image) -> TiffLayout:
    """What ImageJ's format cannot hold, such as float RGB, goes into tifffile's description instead."""
    if layout.imagej is None or image.pixels.dtype.char in ("B" if "S" in image.axes else "BHhf"):
        return layout
    entries = {name: value for name, value in layout.imagej.items() if isinstance(value, str | int | float)}
    return replace(layout, imagej=None, shaped=entries | {"axes": image.axes})


def _transpose_for_imagej(image: Image) -> Image:
    named = image.axes.replace("I", "Z")
    axes = "".join(sorted(named, key="TZCYXS".index))
    return replace(image, pixels=image.pixels.transpose([named.index(axis) for axis in axes]), axes=axes)


def _make_plain_layout(image: Image) -> TiffLayout:
    photometric = {"grey": PHOTOMETRIC.MINISBLACK, "rgb": PHOTOMETRIC.RGB, "cmyk": PHOTOMETRIC.SEPARATED}
    options = {
        "photometric": photometric[image.colour],
        "planarconfig": None if image.size("S") == 1 else "contig" if image.axes.endswith("S") else "separate",
        "extrasamples": None if image.alpha is None else ["unassalpha"],
        "resolution": image.metadata.dpi,
    }
    return TiffLayout(options, {}, shaped=None if image.axes in ("YX", "YXS") else {"axes": image.axes})


def _collect_tags(image: Image, layout: TiffLayout) -> exif.Directory:
    block, xmp = image.metadata.exif, image.metadata.xmp
    described = exif.parse(block and exif.set_size(block, image.size("X"), image.size("Y")))
    tags = tiff_tags.select_tags(described)[0] | layout.tags
    if xmp:
        tags[XMP] = exif.Entry(1, len(xmp), xmp)
    if (iptc := image.metadata.iptc) and exif.IPTC not in tags:
        tags[exif.IPTC] = exif.Entry(7, len(iptc), iptc)
    return tags


def _make_write_options(image: Image, layout: TiffLayout, tags: exif.Directory, is_first_page: bool) -> dict[str, Any]:
    options: dict[str, Any] = layout.options | {
        "iccprofile": image.metadata.icc if is_first_page else None,
        "metadata": _make_description(image, layout),
        "subifds": layout.levels or None,
        "software": False,
        "extratags": [],
        "buffersize": 1 << 23,
    }
    if layout.later_page_tags is not None and (metadata := options["metadata"]) is not None:
        options["metadata"], text = None, json.dumps({"shape": image.pixels.shape} | metadata)
        options["extratags"] += [(DESCRIPTION, exif.ASCII, 0, text, True)] * is_first_page
    if (max_value := image.metadata.max_value) and image.pixels.dtype.kind == "u":
        options |= {
            "bitspersample": max_value.bit_length(),
            "compression": None,
            "predictor": False,
        }  # tifffile does not compress them
    if options["resolution"]:
        options["resolution"] = image.resolution(options["resolution"])
    if options.get("compression") == COMPRESSION.ADOBE_DEFLATE:
        options["compressionargs"] = {"level": 1}
    if options["photometric"] == PHOTOMETRIC.PALETTE and image.pixels.dtype.kind == "f":
        options["photometric"] = PHOTOMETRIC.MINISBLACK
    if options["photometric"] != PHOTOMETRIC.PALETTE and layout.imagej is None:
        options["colormap"] = None
    is_converted = image.pixels.dtype.kind == "f" and layout.sample_kind != "f"
    for code, tag in tags.items():
        if not isinstance(tag, exif.Entry):
            # tifffile cannot write child directories, but keeps a place for a tag given by name.
            options["extratags"].append((CHILD_NAMES[code], exif.LONG, 1, 8, True))
        elif code in (DESCRIPTION, SOFTWARE):
            # With its padding, since readers of classic ScanImage files expect pages of one size.
            options["description" if code == DESCRIPTION else "software"] = tag.value
        elif tag.type in tifffile.TIFF.DATA_FORMATS and not (code in SAMPLE_RANGE_TAGS and is_converted):
            # Given bytes, tifffile would count each rational twice.
            number_type = {exif.RATIONAL: "<u4", exif.SIGNED_RATIONAL: "<i4"}.get(tag.type)
            value = np.frombuffer(tag.value, number_type).tolist() if number_type else tag.value
            options["extratags"].append((code, tag.type, tag.length, value, code != exif.ORIENTATION))
    return options


def _make_description(image: Image, layout: TiffLayout) -> dict[str, Any] | None:
    if layout.imagej is not None:
        dropped = IMAGEJ_DERIVED | (IMAGEJ_DRAWINGS if image.scale_factor != 1 else set())
        entries = {name: value for name, value in layout.imagej.items() if name not in dropped}
        for origin in entries.keys() & {"xorigin", "yorigin"}:
            entries[origin] *= image.scale_factor
        if isinstance(entries.get("Info"), str) and image.scale_factor != 1:
            entries["Info"] = tiff_tags.scale_vendor_text(entries["Info"].encode(), image.scale_factor).decode()
        for name, value in entries.items():
            if isinstance(value, str) and name.islower():  # the capitalised ones go into a Unicode tag
                entries[name] = "".join(each if each.isascii() else f"\\u{ord(each):04X}" for each in value)
        return {"hyperstack": False} | entries | {"axes": _transpose_for_imagej(image).axes}
    if layout.shaped is None:
        return None
    entries = {name: value for name, value in layout.shaped.items() if name not in ("shape", "truncated")}
    if image.scale_factor == 1:
        return entries
    return dict(json.loads(tiff_tags.scale_vendor_text(json.dumps(entries).encode(), image.scale_factor)))


def _append_children(file: BinaryIO, children: list[tuple[int, exif.Directory]], big: bool) -> None:
    """Write the Exif and GPS directories at the end, and point their pages' tags at them."""
    if not children:
        return
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        for page, directories in children:
            for code, directory in directories.items():
                assert isinstance(directory, dict)
                tag = tiff.pages.get(page).aspage().tags[code]
                file.write(bytes(file.seek(0, os.SEEK_END) % 2))
                offset = file.tell()
                file.write(exif.pack(directory, offset, big))
                file.seek(tag.offset + 2)
                kind, width = (16, 8) if big else (exif.LONG, 4)
                file.write(kind.to_bytes(2, "little") + (1).to_bytes(width, "little"))
                file.write(offset.to_bytes(width, "little"))
