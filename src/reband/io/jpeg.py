"""JPEG's segments. libvips would rewrite EXIF, and drop comments, extended XMP, gain maps and appended video."""

import hashlib
import io
import re
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

from reband.errors import RebandError
from reband.image.metadata import CONTENT_CREDENTIALS, Metadata
from reband.io import exif, photoshop
from reband.io.formats import JPEG_SEGMENT

APP0, APP1, APP2, APP11, APP13, APP14, APP15, COMMENT = 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xEE, 0xEF, 0xFE
START_OF_SCAN, END_OF_IMAGE = 0xDA, 0xD9
SEQUENTIAL_FRAMES, HUFFMAN_FRAMES = (0xC0, 0xC1), (0xC0, 0xC1, 0xC2)
EXIF_PREFIX, XMP_PREFIX, ICC_PREFIX = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0", b"ICC_PROFILE\0"
EXTENDED_XMP_PREFIX, MPF_PREFIX = b"http://ns.adobe.com/xmp/extension/\0", b"MPF\0"
EXTENDED_XMP_GUID = re.compile(rb"HasExtendedXMP\s*(?:=\s*['\"]|>)\s*([0-9A-Fa-f]{32})")
STAMP_PREFIX = b"reband result "
MAX_XMP_SIZE = JPEG_SEGMENT - len(XMP_PREFIX)
MPF_ENTRIES, MPF_ENTRY_SIZE = 0xB002, 16
MAX_PIXELS_PER_BYTE = 512  # a Huffman code spends at least one bit on each block of 8x8 pixels

MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")


class Segment(NamedTuple):
    marker: int
    payload: bytes

    def starts_with(self, marker: int, prefix: bytes) -> bool:
        return self.marker == marker and self.payload.startswith(prefix)

    @property
    def is_content_credential(self) -> bool:
        """A C2PA manifest, in JUMBF boxes. It signs the file's bytes, so any change makes it invalid."""
        return self.starts_with(APP11, b"JP") and self.payload[12:16] == b"jumb"


@dataclass(frozen=True)
class JpegFile:
    segments: list[Segment]  # before the first scan
    scans: bytes | memoryview = b""  # from the first scan's marker through the end-of-image marker
    trailer: bytes = b""  # further images, or a video
    mpf_distance: int = 0  # from the origin of the multi-picture index's offsets to the trailer, as they were read
    late_comments: tuple[bytes, ...] = ()  # those among the scans

    @property
    def resources(self) -> dict[int, bytes]:
        segments = (segment for segment in self.segments if segment.starts_with(APP13, photoshop.PREFIX))
        return photoshop.parse_resources(b"".join(segment.payload[len(photoshop.PREFIX) :] for segment in segments))

    @property
    def has_vendor_segments(self) -> bool:
        """Other than those that announce the trailer, or hold IPTC."""
        has_resources = bool(self.resources.keys() - {photoshop.IPTC_ID, photoshop.IPTC_DIGEST_ID})
        return has_resources or any(segment.marker not in (APP2, APP13) for segment in self.segments)


def parse_jpeg(content: bytes) -> JpegFile:
    """Stray bytes between segments are left out."""
    segments: list[Segment] = []
    late_comments: list[bytes] = []
    position, scans_start, mpf_origin = 2, 0, 0
    while match := MARKER.search(content, position):
        marker, start = match[0][1], match.end()
        if marker == END_OF_IMAGE:
            scans = memoryview(content)[scans_start:start]
            return JpegFile(segments, scans, content[start:], start - mpf_origin, tuple(late_comments))
        position = start + max(2, int.from_bytes(content[start : start + 2]))
        if marker == START_OF_SCAN:
            scans_start = scans_start or match.start()
        elif not scans_start:
            segments.append(Segment(marker, content[start + 2 : position]))
            if not mpf_origin and segments[-1].starts_with(APP2, MPF_PREFIX):
                mpf_origin = start + 2 + len(MPF_PREFIX)
        elif marker == COMMENT and not content.startswith(STAMP_PREFIX, start + 2):
            late_comments.append(content[start + 2 : position])
    raise RebandError("damaged JPEG file (it is truncated)")


def write_jpeg(file: BinaryIO, jpeg: JpegFile) -> None:
    image_size = 2 + sum(4 + len(segment.payload) for segment in jpeg.segments) + len(jpeg.scans)
    position = file.write(b"\xff\xd8")
    for marker, payload in jpeg.segments:
        if Segment(marker, payload).starts_with(APP2, MPF_PREFIX):
            shift = image_size - (position + 4 + len(MPF_PREFIX)) - jpeg.mpf_distance
            payload = MPF_PREFIX + _relocate_images(payload.removeprefix(MPF_PREFIX), image_size, shift)
        position += file.write(bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload)
    file.write(jpeg.scans)
    file.write(jpeg.trailer)


def _relocate_images(index: bytes, image_size: int, shift: int) -> bytes:
    """Update a multi-picture index (CIPA DC-007): the first image's size, and the offsets of the others."""
    edited = bytearray(index)
    with suppress(*exif.DAMAGED):
        reader = exif.Reader(io.BytesIO(index))
        entry = reader.entries(reader.first)[MPF_ENTRIES]
        start = reader.get_value_position(entry)
        for position in range(start + 4, start + entry.length, MPF_ENTRY_SIZE):
            size, offset = struct.unpack_from(f"{reader.order}II", index, position)
            fields = (size, offset + shift) if offset else (image_size if position == start + 4 else size, 0)
            struct.pack_into(f"{reader.order}II", edited, position, *fields)
    return bytes(edited)


def encode_for_decoder(jpeg: JpegFile) -> bytes:
    """The first image, corrected where libjpeg would warn of intact pixels. A warning then means damage."""
    segments = [
        Segment(APP0, b"JFIF\0\1" + segment.payload[6:]) if segment.starts_with(APP0, b"JFIF\0") else segment
        for segment in jpeg.segments
    ]
    write_jpeg(buffer := io.BytesIO(), JpegFile(segments))
    start = buffer.tell()
    buffer.write(jpeg.scans)
    if any(segment.marker in SEQUENTIAL_FRAMES for segment in segments):  # some phones leave the spectral range zero
        buffer.seek(start + int.from_bytes(jpeg.scans[2:4]) - 1)
        buffer.write(b"\0\x3f\0")
    return buffer.getvalue()


def get_max_pixel_count(jpeg: JpegFile) -> int | None:
    is_huffman_coded = any(segment.marker in HUFFMAN_FRAMES for segment in jpeg.segments)
    return MAX_PIXELS_PER_BYTE * len(jpeg.scans) if is_huffman_coded else None


def read_metadata(jpeg: JpegFile, decoded: Metadata) -> Metadata:
    """Add to `decoded`, which has libvips's colour profile and resolution."""
    remaining = [segment for segment in jpeg.segments if _is_metadata(segment)]

    def take_payloads(marker: int, prefix: bytes, max_count: int | None = None) -> list[bytes]:
        taken = [segment for segment in remaining if segment.starts_with(marker, prefix)][:max_count]
        remaining[:] = [segment for segment in remaining if not any(segment is other for other in taken)]
        return [segment.payload.removeprefix(prefix) for segment in taken]

    take_payloads(APP2, ICC_PREFIX)
    exif_block, xmp = (b"".join(take_payloads(APP1, prefix, 1)) for prefix in (EXIF_PREFIX, XMP_PREFIX))
    guid = match[1] if (match := EXTENDED_XMP_GUID.search(xmp)) else None
    # A part has the GUID, the total length and its offset before its data.
    parts = sorted(take_payloads(APP1, EXTENDED_XMP_PREFIX + guid)) if guid else []
    comments = (*take_payloads(COMMENT, b""), *jpeg.late_comments)
    carried = [segment for segment in remaining if not segment.is_content_credential]
    return replace(
        decoded,
        exif=exif_block or None,
        xmp=xmp or None,
        extended_xmp=b"".join(part[8:] for part in parts) or None,
        iptc=jpeg.resources.get(photoshop.IPTC_ID),
        comments=comments,
        dpi=_read_dpi(jpeg) or decoded.dpi,
        container=JpegFile(carried, trailer=jpeg.trailer, mpf_distance=jpeg.mpf_distance),
        omitted=(CONTENT_CREDENTIALS,) * (len(carried) < len(remaining)),
    )


def _is_metadata(segment: Segment) -> bool:
    """The JFIF and Adobe segments describe the encoding, and a stamp describes one file."""
    is_encoding = segment.marker == APP0 or segment.starts_with(APP14, b"Adobe")
    is_stamp = segment.starts_with(APP15, STAMP_PREFIX)
    return segment.marker >= APP0 and not (is_encoding or is_stamp)


def _read_dpi(jpeg: JpegFile) -> tuple[float, float] | None:
    for segment in jpeg.segments:
        match = segment.marker == APP0 and re.match(rb"JFIF\0..([\1\2])(..)(..)", segment.payload, re.DOTALL)
        if match and b"\0\0" not in match.groups():
            per_inch = 1 if match[1] == b"\1" else 2.54
            return int.from_bytes(match[2]) * per_inch, int.from_bytes(match[3]) * per_inch
    return None


def add_metadata(encoded: JpegFile, metadata: Metadata) -> JpegFile:
    segments = [segment for segment in encoded.segments if segment.marker == APP0]
    if metadata.dpi and max(metadata.dpi) < 65535:  # better none than a wrong one
        density = b"".join(max(1, round(dpi)).to_bytes(2) for dpi in metadata.dpi)
        segments = [Segment(APP0, b"JFIF\0\1\1\1" + density + b"\0\0")]
    segments += [Segment(APP1, EXIF_PREFIX + metadata.exif)] if metadata.exif else []
    segments += _make_xmp_segments(metadata.xmp, metadata.extended_xmp or b"") if metadata.xmp else []
    parts = _split_payload(metadata.icc or b"", len(ICC_PREFIX) + 2).values()
    segments += [Segment(APP2, ICC_PREFIX + bytes([number, len(parts)]) + part) for number, part in enumerate(parts, 1)]
    source = metadata.get_container(JpegFile) or JpegFile([])
    if metadata.iptc and not metadata.get_container(JpegFile):
        parts = _split_payload(photoshop.pack_iptc(metadata.iptc), len(photoshop.PREFIX)).values()
        segments += [Segment(APP13, photoshop.PREFIX + part) for part in parts]
    segments += source.segments
    segments += [Segment(COMMENT, part) for comment in metadata.comments for part in _split_payload(comment).values()]
    segments += [segment for segment in encoded.segments if segment.marker != APP0]
    return replace(source, segments=segments, scans=encoded.scans)


def _make_xmp_segments(xmp: bytes, extended_xmp: bytes) -> list[Segment]:
    guid = hashlib.md5(extended_xmp, usedforsecurity=False).hexdigest().upper().encode()
    if extended_xmp and (match := EXTENDED_XMP_GUID.search(xmp)):
        xmp = xmp.replace(match[1], guid)
    header = EXTENDED_XMP_PREFIX + guid + len(extended_xmp).to_bytes(4)
    parts = _split_payload(extended_xmp, len(header) + 4).items()
    return [
        Segment(APP1, XMP_PREFIX + xmp),
        *(Segment(APP1, header + start.to_bytes(4) + part) for start, part in parts),
    ]


def _split_payload(payload: bytes, header_size: int = 0) -> dict[int, bytes]:
    """Parts that each fit into a segment, by offset."""
    size = JPEG_SEGMENT - header_size
    return {offset: payload[offset : offset + size] for offset in range(0, len(payload), size)}
