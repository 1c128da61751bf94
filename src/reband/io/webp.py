"""WebP's RIFF container. libvips would lay EXIF out anew, prefix it as in JPEG, and drop unknown chunks."""

from dataclasses import replace
from typing import BinaryIO

from reband.errors import RebandError
from reband.image.metadata import CONTENT_CREDENTIALS, Metadata

Chunk = tuple[bytes, bytes]  # the FourCC and the payload

HEADER, LOSSY, LOSSLESS, ALPHA, STAMP, MANIFEST = b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"RBND", b"C2PA"
ICC, EXIF, XMP, ANIMATION = b"ICCP", b"EXIF", b"XMP ", b"ANIM"
ORDER = (ICC, ALPHA, LOSSY, LOSSLESS, EXIF, XMP)  # that the specification asks for; unknown chunks come last
FLAGS = {ICC: 0x20, ALPHA: 0x10, EXIF: 0x08, XMP: 0x04}


def parse_webp(content: bytes) -> list[Chunk]:
    chunks, position, end = [], 12, 8 + int.from_bytes(content[4:8], "little")
    while position + 8 <= end:
        size = int.from_bytes(content[position + 4 : position + 8], "little")
        if position + 8 + size > len(content):
            raise RebandError("damaged WebP file (it is truncated)")
        chunks.append((content[position : position + 4], content[position + 8 : position + 8 + size]))
        position += 8 + size + size % 2
    return chunks


def write_webp(file: BinaryIO, chunks: list[Chunk]) -> None:
    """In the extended format, the only one that allows chunks besides the image's."""
    payloads = dict(chunks)
    flags = sum(flag for name, flag in FLAGS.items() if name in payloads)
    if LOSSLESS in payloads:
        bits = int.from_bytes(payloads[LOSSLESS][1:5], "little")
        sizes, flags = ((bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1), flags | FLAGS[ALPHA] * (bits >> 28 & 1)
    else:
        bits = int.from_bytes(payloads[LOSSY][6:10], "little")
        sizes = bits & 0x3FFF, bits >> 16 & 0x3FFF
    header = flags.to_bytes(4, "little") + b"".join((size - 1).to_bytes(3, "little") for size in sizes)
    chunks = [chunk for chunk in chunks if chunk[0] != HEADER]
    chunks = [(HEADER, header), *sorted(chunks, key=lambda chunk: (*ORDER, chunk[0]).index(chunk[0]))]
    size = 4 + sum(8 + len(payload) + len(payload) % 2 for _, payload in chunks)
    file.write(b"RIFF" + size.to_bytes(4, "little") + b"WEBP")
    for name, payload in chunks:
        file.writelines([name, len(payload).to_bytes(4, "little"), payload, bytes(len(payload) % 2)])


def read_metadata(chunks: list[Chunk], decoded: Metadata) -> Metadata:
    payloads, known_names = dict(chunks), (HEADER, *ORDER, STAMP, MANIFEST)
    return replace(
        decoded,
        lossy=LOSSLESS not in payloads,
        webp_chunks=tuple(chunk for chunk in chunks if chunk[0] not in known_names),
        omitted=(CONTENT_CREDENTIALS,) * (MANIFEST in payloads),
    )


def add_metadata(encoded: list[Chunk], metadata: Metadata) -> list[Chunk]:
    payloads = {ICC: metadata.icc, EXIF: metadata.exif, XMP: metadata.xmp}
    chunks = [chunk for chunk in encoded if chunk[0] not in payloads]
    return [*chunks, *((name, payload) for name, payload in payloads.items() if payload), *metadata.webp_chunks]
