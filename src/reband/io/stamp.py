"""The stamp in every result: a digest of its source and settings, and the result's own size and checksum.

Being inside the file, it is written atomically with it and moves with it. It lies where the format allows private data.
"""

import os
import re
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Literal

from reband.errors import RebandError
from reband.io import heif, jpeg, png, webp
from reband.io.avif import VIDEO_BOX
from reband.io.formats import AVIF, JPEG, PNG, WEBP, Format, detect_format

PREFIX = jpeg.STAMP_PREFIX
PATTERN = re.compile(PREFIX + rb"([0-9a-f]{64})(?: ([0-9a-f]{16}) ([0-9a-f]{8}))?")  # format 1 has only the digest
STAMP_SIZE, TAIL_SIZE = 104, 128
CHUNK_CRC_SIZE = 4  # the bytes after a stamp are not checksummed, as PNG's CRC there depends on the stamp


@dataclass(frozen=True)
class Stamp:
    digest: str
    offset: int
    file_size: int | None
    checksum: int | None


def write_stamp(file: BinaryIO, format: Format, digest: str) -> None:
    """Into a complete file that is open for reading too. Removes an earlier stamp, and content credentials."""
    placeholder = PREFIX + f"{digest} {0:016x} {0:08x}".encode()
    _insert_placeholder(file, format, placeholder)
    stamp = _find_stamp(file, format)
    assert stamp is not None
    text = PREFIX + f"{digest} {file.seek(0, os.SEEK_END):016x} {_compute_checksum(file, stamp.offset):08x}".encode()
    file.seek(stamp.offset)
    file.write(png.pack_chunk(png.STAMP, text)[8:] if format is PNG else text)


def read_stamp(path: Path) -> Stamp | None:
    try:
        format = detect_format(path)
        with path.open("rb") as file:
            return _find_stamp(file, format)
    except (OSError, RebandError):
        return None


def verify_stamp(path: Path, stamp: Stamp) -> Literal["intact", "damaged", "edited"]:
    """An editor that keeps the stamp changes the file's size. A stamp of format 1 cannot tell."""
    if stamp.file_size is None:
        return "intact"
    with path.open("rb") as file:
        if file.seek(0, os.SEEK_END) != stamp.file_size:
            return "edited"
        return "intact" if _compute_checksum(file, stamp.offset) == stamp.checksum else "damaged"


def _insert_placeholder(file: BinaryIO, format: Format, text: bytes) -> None:
    size = file.seek(0, os.SEEK_END)
    if format is PNG:
        last_chunk = png.pack_chunk(b"IEND", b"")
        file.seek(size - len(last_chunk))
        file.write(png.pack_chunk(png.STAMP, text) + last_chunk)
    elif format is JPEG:
        parsed = jpeg.parse_jpeg(_take_content(file))
        segments = [segment for segment in parsed.segments if not segment.is_content_credential]
        segments = [segment for segment in segments if not segment.starts_with(jpeg.APP15, PREFIX)]
        index = next(index for index, segment in enumerate(segments) if segment.marker < jpeg.APP0)
        segments.insert(index, jpeg.Segment(jpeg.APP15, text))
        jpeg.write_jpeg(file, replace(parsed, segments=segments))
    elif format is WEBP:
        chunks = webp.parse_webp(_take_content(file))
        chunks = [chunk for chunk in chunks if chunk[0] not in (webp.STAMP, webp.MANIFEST)]
        webp.write_webp(file, [*chunks, (webp.STAMP, text)])
    elif format is AVIF:
        locations = list(heif.locate_boxes(file))
        for _, start, _, end in locations:  # a size of 0 runs to the end of the file, so it would take in the stamp
            file.seek(start)
            if file.read(4) == bytes(4):
                file.seek(start)
                file.write((end - start).to_bytes(4))
        type, start, _, end = locations[-1]
        offset = file.seek(start if type == VIDEO_BOX or end > size else end)  # a motion photo ends with its video
        tail = file.read()
        file.seek(offset)
        file.writelines([heif.pack_box(b"free", text), tail])
    else:
        file.write(text)  # TIFF readers follow offsets, and none points here


def _take_content(file: BinaryIO) -> bytes:
    file.seek(0)
    content = file.read()
    file.truncate(file.seek(0))
    return content


def _find_stamp(file: BinaryIO, format: Format) -> Stamp | None:
    offsets = [max(0, file.seek(0, os.SEEK_END) - TAIL_SIZE)]
    if format is JPEG:
        offsets[:0] = _locate_application_segments(file)
    elif format is AVIF:
        offsets[:0] = reversed([start for type, _, start, _ in heif.locate_boxes(file) if type == b"free"])
    for offset in offsets:
        file.seek(offset)
        if matches := list(PATTERN.finditer(file.read(TAIL_SIZE))):
            digest, *numbers = matches[-1].groups()
            file_size, checksum = (int(number, 16) if number else None for number in numbers)
            return Stamp(digest.decode(), offset + matches[-1].start(), file_size, checksum)
    return None


def _locate_application_segments(file: BinaryIO) -> list[int]:
    """The payloads of JPEG's APP15 segments."""
    offsets, position = [], file.seek(2)
    while len(header := file.read(4)) == 4 and header[0] == 0xFF and header[1] >= jpeg.APP0:
        offsets += [position + 4] * (header[1] == jpeg.APP15)
        position = file.seek(position + 2 + max(2, int.from_bytes(header[2:])))
    return offsets


def _compute_checksum(file: BinaryIO, stamp_offset: int) -> int:
    checksum = 0
    for start, end in ((0, stamp_offset), (stamp_offset + STAMP_SIZE + CHUNK_CRC_SIZE, file.seek(0, os.SEEK_END))):
        file.seek(start)
        for position in range(start, end, 1 << 20):
            checksum = zlib.crc32(file.read(min(1 << 20, end - position)), checksum)
    return checksum
