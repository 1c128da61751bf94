"""EXIF, edited in place and moved between formats as raw entries.

EXIF libraries lay the block out anew, which breaks the offsets inside makers' notes.
"""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import numpy as np

from reband.io.formats import JPEG_SEGMENT

ASCII, SHORT, LONG, RATIONAL, SIGNED_RATIONAL = 2, 3, 4, 5, 10
ORIENTATION, EXIF, GPS, INTEROPERABILITY = 274, 34665, 34853, 40965
IPTC = 33723  # bytes, although commonly typed as numbers
THUMBNAIL_START, THUMBNAIL_SIZE = 513, 514
WIDTHS, HEIGHTS = (256, 40962), (257, 40963)
IN_PIXELS = (37396, 41486, 41487, 41492)  # the subject's area, the focal plane's resolutions, the subject's location
# For each TIFF type: the bytes of a number, and the numbers in a value.
TYPES = {1: (1, 1), 2: (1, 1), 3: (2, 1), 4: (4, 1), 5: (4, 2), 6: (1, 1), 7: (1, 1), 8: (2, 1), 9: (4, 1)}
TYPES |= {10: (4, 2), 11: (4, 1), 12: (8, 1), 13: (4, 1), 16: (8, 1), 17: (8, 1), 18: (8, 1), 129: (1, 1)}
DAMAGED = (struct.error, KeyError, OverflowError, ValueError)


class Entry(NamedTuple):
    type: int
    length: int
    value: bytes  # little-endian
    position: int = 0  # of the entry in its file

    @property
    def number(self) -> int:
        return int.from_bytes(self.value, "little")


Directory = dict[int, "Entry | Directory"]


@dataclass
class Reader:
    """Reads the directories of an EXIF block or of a TIFF file, which are the same structure."""

    file: BinaryIO

    def __post_init__(self) -> None:
        self.size = self.file.seek(0, io.SEEK_END)
        self.file.seek(0)
        self.order = {b"II": "<", b"MM": ">"}[self.file.read(2)]
        self.big = self._unpack("H")[0] == 43
        self.pointer = "Q" if self.big else "I"
        self.file.seek(8 if self.big else 4)
        (self.first,) = self._unpack(self.pointer)

    def entries(self, offset: int) -> dict[int, Entry]:
        return dict(self._entries(offset))

    def link_position(self, offset: int) -> int:
        """Where the directory at `offset` points to the next one."""
        self.file.seek(offset)
        (count,) = self._unpack("Q" if self.big else "H")
        return int(self.file.tell() + count * (20 if self.big else 12))

    def get_value_position(self, entry: Entry) -> int:
        position = self.file.seek(entry.position + (12 if self.big else 8))
        return self._unpack(self.pointer)[0] if len(entry.value) > struct.calcsize(self.pointer) else position

    def tree(self, offset: int, children: tuple[int, ...] = (EXIF, GPS)) -> Directory:
        directory: Directory = {}
        for code, entry in self._entries(offset):
            if code in children:
                with suppress(*DAMAGED):
                    directory[code] = self.tree(entry.number, (INTEROPERABILITY,) if code == EXIF else ())
            elif code not in (EXIF, GPS, INTEROPERABILITY):
                directory[code] = entry
        return directory

    def _entries(self, offset: int) -> Iterator[tuple[int, Entry]]:
        first, step = (offset + 8, 20) if self.big else (offset + 2, 12)
        unread = self.size  # a damaged directory must not make us read the file thousands of times
        for position in range(first, self.link_position(offset), step):
            self.file.seek(position)
            code, kind, length = self._unpack(f"HH{self.pointer}")
            width, numbers = TYPES.get(kind, (0, 0))
            size = width * numbers * length
            start = self._unpack(self.pointer)[0] if size > struct.calcsize(self.pointer) else self.file.tell()
            if 0 < size <= unread and start + size <= self.size:
                unread -= size
                self.file.seek(start)
                values = np.frombuffer(self.file.read(size), f"{'<' if code == IPTC else self.order}u{width}")
                yield code, Entry(kind, length, values.astype(f"<u{width}").tobytes(), position)

    def _unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(self.order + layout, self.file.read(struct.calcsize(self.order + layout)))


def parse(block: bytes | None) -> Directory:
    with suppress(*DAMAGED):
        reader = Reader(io.BytesIO(block or b""))
        return reader.tree(reader.first)
    return {}


def pack(directory: Directory, offset: int, big: bool = False) -> bytes:
    """A little-endian directory, with all that it points to, for the even file position `offset`."""
    count, pointer, inline = ("Q", "Q", 8) if big else ("H", "I", 4)
    table, heap = struct.pack(f"<{count}", len(directory)), b""
    start = offset + len(table) + len(directory) * (4 + 2 * inline) + inline
    for code, entry in sorted(directory.items()):
        here = (start + len(heap)).to_bytes(inline, "little")
        if isinstance(entry, dict):
            heap += pack(entry, start + len(heap), big)
            entry = Entry(16 if big else LONG, 1, here)
        elif len(entry.value) > inline:
            heap += entry.value + bytes(len(entry.value) % 2)
            entry = entry._replace(value=here)
        table += struct.pack(f"<HH{pointer}{inline}s", code, entry.type, entry.length, entry.value)
    return table + bytes(inline) + heap


def pack_block(directory: Directory) -> bytes | None:
    return b"II*\0\x08\0\0\0" + pack(directory, 8) if directory else None


def set_numbers(block: bytes, numbers: dict[int, int]) -> bytes:
    """Set whole-number entries of the main and Exif directories, where they are present."""
    edited = bytearray(block)
    with suppress(*DAMAGED):
        reader = Reader(io.BytesIO(block))
        entries = reader.entries(reader.first)
        entries |= reader.entries(entries[EXIF].number) if EXIF in entries else {}
        for code in numbers.keys() & entries.keys():
            _set_number(edited, reader.order, entries[code], numbers[code])
    return bytes(edited)


def set_size(block: bytes, width: int, height: int) -> bytes:
    return set_numbers(block, dict.fromkeys(WIDTHS, width) | dict.fromkeys(HEIGHTS, height))


def scale_entry(entry: Entry, factor: float) -> Entry:
    """Multiply unsigned integers or rationals. Where a numerator would overflow, its denominator shrinks."""
    if entry.type not in (SHORT, LONG, RATIONAL):
        return entry
    dtype = np.dtype(f"<u{TYPES[entry.type][0]}")
    values, limit = np.frombuffer(entry.value, dtype).astype(float).reshape(entry.length, -1), np.iinfo(dtype).max
    values[:, 0] *= factor
    values /= np.maximum(1, values[:, :1] / limit)
    return entry._replace(value=values.round().astype(dtype).tobytes())


def scale_pixel_units(block: bytes, factor: float) -> bytes:
    edited = bytearray(block)
    with suppress(*DAMAGED):
        reader = Reader(io.BytesIO(block))
        entries = reader.entries(reader.entries(reader.first)[EXIF].number)
        for entry in (entries[code] for code in entries.keys() & IN_PIXELS):
            start, width = reader.get_value_position(entry), TYPES[entry.type][0]
            values = np.frombuffer(scale_entry(entry, factor).value, f"<u{width}")
            edited[start : start + len(entry.value)] = values.astype(f"{reader.order}u{width}").tobytes()
    return bytes(edited)


def replace_thumbnail(block: bytes, make_jpeg: Callable[[], bytes]) -> bytes:
    """Replace the thumbnail, if there is one; drop it if the new one would not fit into a JPEG file."""
    edited = bytearray(block)
    with suppress(*DAMAGED):
        reader = Reader(io.BytesIO(block))
        link = reader.link_position(reader.first)
        (second,) = struct.unpack_from(f"{reader.order}I", block, link)
        entries = reader.entries(second) if second else {}
        start, size = entries[THUMBNAIL_START].number, entries[THUMBNAIL_SIZE].number
        old, new = block[start : start + size], make_jpeg()
        if old.startswith(b"\xff\xd8"):
            edited[start : start + size] = bytes(len(old)) if start + size < len(block) else b""
        if len(new) > len(old) or not old.startswith(b"\xff\xd8"):
            start = len(edited)
        if start + len(new) + 6 > JPEG_SEGMENT:
            edited[link : link + 4] = bytes(4)
        else:
            edited[start : start + len(new)] = new
            _set_number(edited, reader.order, entries[THUMBNAIL_START], start)
            _set_number(edited, reader.order, entries[THUMBNAIL_SIZE], len(new))
    return bytes(edited)


def _set_number(block: bytearray, order: str, entry: Entry, number: int) -> None:
    kind, layout = (SHORT, "H2x") if entry.type == SHORT and number < 2**16 else (LONG, "I")
    struct.pack_into(f"{order}HI{layout}", block, entry.position + 2, kind, 1, number)


def read_orientation(block: bytes | None) -> int:
    entry = parse(block).get(ORIENTATION)
    return entry.number if isinstance(entry, Entry) else 1
