"""PNG, JPEG, WebP and AVIF, through libvips."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np
import pyvips

from reband.errors import RebandError
from reband.image.image import Image
from reband.image.metadata import Metadata
from reband.io import avif, exif, heif, jpeg, png, webp
from reband.io.formats import AVIF, JPEG, PNG, WEBP, Format
from reband.io.limits import CheckLimits, Header, make_capacity_error

pyvips.cache_set_max(0)  # the cache would keep finished images in memory

LOADERS = {PNG: "pngload_source", JPEG: "jpegload_source", WEBP: "webpload_source", AVIF: "heifload_source"}
FIELDS = {"icc": "icc-profile-data", "xmp": "xmp-data", "exif": "exif-data"}
MM_PER_INCH = 25.4


class _Parsed(NamedTuple):
    """What we read of a file's container, before libvips decodes its pixels."""

    content: bytes | None  # for the decoder; None streams the file
    read_metadata: Callable[[Metadata, pyvips.Image], Metadata]
    is_animation: bool = False
    max_pixel_count: int | None = None
    is_premultiplied: bool = False


def read_raster(path: Path, format: Format, check_limits: CheckLimits) -> Image:
    fail_on = "warning" if format is JPEG else "error"  # libjpeg only warns of a corrupt scan, and fills in grey
    with path.open("rb", buffering=0) as file:
        parsed = _parse_container(file, format, path.stat().st_size)
        if parsed.is_animation:
            raise RebandError("animations are not supported; save the frames as separate images")
        file.seek(0)
        # By descriptor, since libvips reads options into a name such as "scan[1].png".
        source = (
            pyvips.Source.new_from_memory(parsed.content)
            if parsed.content
            else pyvips.Source.new_from_descriptor(file.fileno())
        )
        try:
            vips_image = getattr(pyvips.Image, LOADERS[format])(source, access="sequential", fail_on=fail_on)
            axes = "YXS" if vips_image.bands > 1 else "YX"
            shape = (vips_image.height, vips_image.width, vips_image.bands)[: len(axes)]
            headers = [Header(shape, axes, np.dtype("uint16" if vips_image.format == "ushort" else "uint8"))]
            check_limits(headers)
            if parsed.max_pixel_count is not None and vips_image.width * vips_image.height > parsed.max_pixel_count:
                raise make_capacity_error(format.name, headers, path.stat().st_size)
            metadata = parsed.read_metadata(_read_fields(vips_image, format), vips_image)
            if parsed.is_premultiplied and vips_image.hasalpha():
                vips_image = vips_image.unpremultiply().rint().cast(vips_image.format)
            pixels = vips_image.numpy().reshape(shape)
        except pyvips.Error:  # its text comes from a log that all threads share, so it can be another file's
            raise RebandError(f"damaged or unsupported {format.name} file (its pixels cannot be decoded)") from None
    colour: Literal["grey", "rgb", "cmyk"] = (
        "cmyk" if vips_image.interpretation == "cmyk" else "rgb" if vips_image.bands >= 3 else "grey"
    )
    return Image(pixels, axes, colour, vips_image.bands - 1 if vips_image.hasalpha() else None, metadata=metadata)


def _parse_container(file: BinaryIO, format: Format, file_size: int) -> _Parsed:
    if format is PNG:
        chunks = png.read_chunks(file)
        return _Parsed(
            None,
            lambda decoded, vips_image: png.read_metadata(chunks, decoded, vips_image.bands),
            png.ANIMATION in chunks,
            png.get_max_pixel_count(chunks, file_size),
        )
    content = file.read()
    if format is JPEG:
        parsed = jpeg.parse_jpeg(content)
        content, max_pixel_count = jpeg.encode_for_decoder(parsed), jpeg.get_max_pixel_count(parsed)
        return _Parsed(content, lambda decoded, _: jpeg.read_metadata(parsed, decoded), False, max_pixel_count)
    if format is WEBP:
        riff_chunks = webp.parse_webp(content)
        return _Parsed(
            None, lambda decoded, _: webp.read_metadata(riff_chunks, decoded), webp.ANIMATION in dict(riff_chunks)
        )
    if content[8:12] == b"avis":
        return _Parsed(None, lambda decoded, _: decoded, is_animation=True)
    container = heif.parse_container(content)
    return _Parsed(
        None,
        lambda decoded, vips_image: avif.read_metadata(container, decoded, vips_image.width, vips_image.height),
        is_premultiplied=any(
            type == b"prem" and from_id == container.primary_id for type, from_id, _ in container.references
        ),
    )


def _get_field(vips_image: pyvips.Image, name: str) -> Any:
    return vips_image.get(name) if vips_image.get_typeof(name) else None


def _read_fields(vips_image: pyvips.Image, format: Format) -> Metadata:
    fields = {name: _get_field(vips_image, field) for name, field in FIELDS.items()}
    if _get_field(vips_image, "resolution-unit"):
        fields["dpi"] = (vips_image.xres * MM_PER_INCH, vips_image.yres * MM_PER_INCH)
    if fields["exif"]:
        fields["exif"] = fields["exif"].removeprefix(jpeg.EXIF_PREFIX)
    bits = _get_field(vips_image, "bits-per-sample") if format is AVIF else None
    return Metadata(**fields, lossy=format is not PNG, avif_bits=bits)


def write_raster(file: BinaryIO, image: Image, format: Format) -> None:
    metadata, vips_image = image.metadata, _to_vips_image(image)
    metadata = replace(metadata, dpi=metadata.dpi and image.resolution(metadata.dpi))
    try:
        if metadata.exif:
            block = exif.set_size(metadata.exif, vips_image.width, vips_image.height)
            metadata = replace(metadata, exif=exif.replace_thumbnail(block, lambda: _encode_thumbnail(vips_image)))
        if format is PNG:
            _write_png(file, vips_image, metadata)
        elif format is JPEG:
            encoded = vips_image.jpegsave_buffer(Q=97, subsample_mode="off", keep=0)
            jpeg.write_jpeg(file, jpeg.add_metadata(jpeg.parse_jpeg(encoded), metadata))
        elif format is WEBP:
            options = {"Q": 97, "smart_subsample": True} if metadata.lossy else {"lossless": True, "Q": 25}
            encoded = vips_image.webpsave_buffer(effort=2, exact=True, keep=0, **options)
            webp.write_webp(file, webp.add_metadata(webp.parse_webp(encoded), metadata))
        else:
            container = heif.parse_container(_encode_avif(vips_image, metadata))
            avif.add_metadata(container, metadata)
            heif.write_container(file, container)
    except pyvips.Error:
        raise RebandError(f"could not encode the result as {format.name}; memory may be short") from None


def _to_vips_image(image: Image) -> pyvips.Image:
    pixels = image.to_single_plane()
    if image.metadata.white_is_zero:
        pixels = np.concatenate([~pixels[..., :1], pixels[..., 1:]], axis=2)
    shallow, deep = {"grey": ("b-w", "grey16"), "rgb": ("srgb", "rgb16"), "cmyk": ("cmyk", "cmyk")}[image.colour]
    pixels = np.ascontiguousarray(pixels)
    height, width, bands = pixels.shape
    stored, interpretation = ("uchar", shallow) if pixels.itemsize == 1 else ("ushort", deep)
    vips_image = pyvips.Image.new_from_memory(pixels.data.cast("B"), width, height, bands, stored)
    across, down = image.metadata.dpi or (72, 72)
    return vips_image.copy(interpretation=interpretation, xres=across / MM_PER_INCH, yres=down / MM_PER_INCH)


def _encode_thumbnail(vips_image: pyvips.Image) -> bytes:
    return bytes(vips_image.thumbnail_image(160, size="down").colourspace("srgb").jpegsave_buffer(keep=0))


def _encode_avif(vips_image: pyvips.Image, metadata: Metadata) -> bytes:
    vips_image, keep = vips_image.copy(), pyvips.ForeignKeep.ICC | pyvips.ForeignKeep.XMP
    for name in ("icc", "xmp"):
        if getattr(metadata, name):
            vips_image.set_type(pyvips.GValue.blob_type, FIELDS[name], getattr(metadata, name))
    if metadata.exif:  # libvips then makes the EXIF item, and the transforms that its orientation asks for
        vips_image.set_type(pyvips.GValue.gint_type, "orientation", exif.read_orientation(metadata.exif))
        keep |= pyvips.ForeignKeep.EXIF
    # Only a lossless file gets a colour box, and then no matrix depends on its primaries. A lossy one blurs alpha.
    options = {"lossless": True} if metadata.colour_codes or vips_image.hasalpha() else {"Q": 97}
    bits = 8 if vips_image.format == "uchar" else metadata.avif_bits or 12
    return bytes(
        vips_image.heifsave_buffer(
            compression="av1", bitdepth=bits, subsample_mode="off", effort=0, keep=keep, **options
        )
    )


def _write_png(file: BinaryIO, vips_image: pyvips.Image, metadata: Metadata) -> None:
    """Stream the encoder into the file, holding its first bytes back until the pixels begin."""
    start: bytes | None = b""
    failures: list[BaseException] = []

    def write(data: bytes) -> int:
        nonlocal start
        try:
            if start is None:
                file.write(data)
            elif (edited := png.add_metadata(start := start + bytes(data), metadata)) is not None:
                file.write(edited)
                start = None
        except BaseException as error:  # it cannot pass through the C library
            failures.append(error)
            return -1
        return len(data)

    target = pyvips.TargetCustom()
    target.on_write(write)
    try:  # The usual settings take three times as long, for files a tenth smaller.
        vips_image.pngsave_target(target, compression=2, filter=pyvips.ForeignPngFilter.UP, keep=0)
    finally:
        if failures:
            raise failures[0]
