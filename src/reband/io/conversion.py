"""Keeping an image's metadata true at its new size and in its new format. What cannot be kept is named."""

from dataclasses import replace

import numpy as np

from reband.image.image import Image
from reband.image.metadata import Metadata
from reband.io import exif, png, xmp
from reband.io.formats import AVIF, JPEG, PNG, TIFF, WEBP, Format
from reband.io.heif import Container
from reband.io.jpeg import MAX_XMP_SIZE, JpegFile
from reband.io.tiff_layout import TiffLayout


def convert_picture(image: Image, format: Format) -> Image:
    def convert_metadata(metadata: Metadata) -> Metadata:
        metadata = _convert_format(metadata, format)
        metadata = _scale_metadata(metadata, image) if image.scale_factor != 1 else metadata
        if format is JPEG and (packet := metadata.xmp) and len(packet) > MAX_XMP_SIZE:
            packet = xmp.merge_extension(packet, metadata.extended_xmp) if metadata.extended_xmp else packet
            return replace(metadata, xmp=xmp.make_extension_stub(), extended_xmp=packet)
        return metadata

    metadata = convert_metadata(image.metadata)
    if metadata.pieces:
        metadata = replace(metadata, pieces=list(map(convert_metadata, metadata.pieces)))
    return replace(image, pixels=_convert_pixels(image, format), metadata=metadata)


def _convert_pixels(image: Image, format: Format) -> np.ndarray:
    """Only TIFF holds packed samples, such as those of 12 bits. Other formats get them at the type's full scale."""
    pixels, max_value = image.pixels, image.metadata.max_value
    if not max_value or pixels.dtype.kind != "u":
        return pixels
    if format is TIFF:
        return np.minimum(pixels, max_value) if pixels.max() > max_value else pixels
    table = (np.arange(max_value + 1) * (np.iinfo(pixels.dtype).max / max_value)).round().astype(pixels.dtype)
    return table[np.minimum(pixels, max_value)]


def _convert_format(metadata: Metadata, format: Format) -> Metadata:
    jpeg, avif, tiff = (
        metadata.get_container(JpegFile),
        metadata.get_container(Container),
        metadata.get_container(TiffLayout),
    )
    loses_attachments = bool(
        (jpeg and format is not JPEG and jpeg.trailer.strip(b"\0\xff\r\n "))
        or (avif and format is not AVIF and (len(avif.items) > 1 or avif.other_boxes))
    )
    own_chunks = png.list_own_chunks(metadata.png_chunks or {}) if format is not PNG else []
    losses = {
        "the gain map, further image or video that the file embeds": loses_attachments,
        "comments": metadata.comments and format not in (JPEG, PNG),
        "IPTC": metadata.iptc and format not in (JPEG, TIFF),
        "the content light level": metadata.light_level and format not in (AVIF, PNG),
        "JPEG's application segments": jpeg and format is not JPEG and jpeg.has_vendor_segments,
        "AVIF's image properties": avif and format is not AVIF and avif.items[avif.primary_id].properties,
        "WebP's private chunks": metadata.webp_chunks and format is not WEBP,
        f"PNG's chunks {', '.join(own_chunks)}": own_chunks,
        "TIFF's own tags and descriptions": tiff and format is not TIFF and (tiff.tags or tiff.ome or tiff.imagej),
    }
    packet, extension = metadata.xmp, metadata.extended_xmp
    if packet and extension and format is not JPEG:
        packet, extension = xmp.merge_extension(packet, extension), None
    if packet and loses_attachments:
        packet = xmp.remove_attachments(packet)
    omitted = (*metadata.omitted, *(name for name, is_lost in losses.items() if is_lost))
    return replace(metadata, xmp=packet, extended_xmp=extension, omitted=omitted)


def _scale_metadata(metadata: Metadata, image: Image) -> Metadata:
    factor, width, height = image.scale_factor, image.size("X"), image.size("Y")
    packet, extension = (
        packet and xmp.scale_sizes(packet, factor, width, height) for packet in (metadata.xmp, metadata.extended_xmp)
    )
    chunks, omitted = (
        png.scale_chunks(metadata.png_chunks, factor) if metadata.png_chunks else (metadata.png_chunks, [])
    )
    return replace(
        metadata,
        exif=metadata.exif and exif.scale_pixel_units(metadata.exif, factor),
        xmp=packet,
        extended_xmp=extension,
        png_chunks=chunks,
        omitted=(*metadata.omitted, *omitted),
    )
