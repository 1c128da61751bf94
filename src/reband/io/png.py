"""PNG's ancillary chunks, which libvips would drop or invent, carried byte for byte."""

import os
import struct
import zlib
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from reband.errors import RebandError
from reband.image.metadata import Metadata
from reband.io.avif import select_colour_codes

Chunks = dict[bytes, list[bytes]]  # payloads by type

SIGNATURE_SIZE, HEADER_SIZE = 8, 33  # the second includes IHDR
STAMP, ANIMATION = b"rbND", b"acTL"  # the stamp is private, and unsafe for editors to copy
# The specification marks these unsafe to copy, but restoring keeps them true.
STILL_TRUE = (
    b"cICP",
    b"iCCP",
    b"sRGB",
    b"gAMA",
    b"cHRM",
    b"mDCV",
    b"cLLI",
    b"sBIT",
    b"bKGD",
    b"pCAL",
    b"sCAL",
    b"sTER",
)
OF_THE_ENCODING = (b"IHDR", b"PLTE", b"tRNS", b"hIST", b"sPLT", b"tIME", b"iDOT", b"eXIf", STAMP)
IN_PIXELS = (b"oFFs", b"vpAg", b"caNv", b"npTc", b"sTER")
XMP_KEYWORD, COMMENT_KEYWORD = b"XML:com.adobe.xmp\0", b"Comment\0"
TEXT_TYPES, TRAILER = (b"tEXt", b"zTXt", b"iTXt"), b"IEND"  # the second stands for data after the end
# ImageMagick and GIMP store these as hexadecimal text.
RAW_EXIF_KEYWORDS, RAW_XMP_KEYWORD = (b"Raw profile type exif\0", b"Raw profile type APP1\0"), b"Raw profile type xmp\0"
MAX_TEXT_SIZE = 1 << 26
UNCOMPRESSED = bytes(4)  # iTXt's fields between the keyword and the text
INCH, LIGHT_LEVEL_UNIT = 0.0254, 10_000
MAX_DEFLATE_RATIO = 1032
PALETTE = 3  # the colour type


def pack_chunk(name: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)


def read_chunks(file: BinaryIO) -> Chunks:
    """All but the pixels, also those that follow them."""
    chunks: Chunks = {}
    file_size, has_pixels = file.seek(0, os.SEEK_END), False
    file.seek(SIGNATURE_SIZE)
    while len(header := file.read(8)) == 8 and header[4:] != b"IEND":
        name, end = header[4:], file.tell() + int.from_bytes(header[:4])
        if end > file_size:
            has_pixels &= name != b"IDAT"
            break
        has_pixels |= name == b"IDAT"
        if name != b"IDAT" and name.isalpha():
            chunks.setdefault(name, []).append(file.read(end - file.tell()))
        file.seek(end + 4)
    if header[4:] == b"IEND" and file.read(256)[4:].strip(b"\0\r\n "):
        chunks[TRAILER] = [b""]
    if not has_pixels or len(chunks.get(b"IHDR", [b""])[0]) != 13:
        raise RebandError("damaged PNG file (it is truncated)")
    return chunks


def get_max_pixel_count(chunks: Chunks, file_size: int) -> int:
    bit_depth, colour_type = chunks[b"IHDR"][0][8:10]
    return 8 * MAX_DEFLATE_RATIO * file_size // max(1, bit_depth * {2: 3, 4: 2, 6: 4}.get(colour_type, 1))


def read_metadata(chunks: Chunks, decoded: Metadata, sample_count: int) -> Metadata:
    carried = {name: payloads for name, payloads in chunks.items() if name not in OF_THE_ENCODING}
    omitted = [name for name in carried if name not in STILL_TRUE and not name[3:].islower()]
    carried = {name: payloads for name, payloads in carried.items() if name not in omitted}
    first = {name: payloads[0] for name, payloads in chunks.items()}
    light_level, resolution = first.get(b"cLLI", b""), first.get(b"pHYs", b"")
    xmp_packets = _read_texts(chunks, XMP_KEYWORD) + _read_raw_profiles(chunks, RAW_XMP_KEYWORD)
    exif_blocks = (*chunks.get(b"eXIf", []), *_read_raw_profiles(chunks, RAW_EXIF_KEYWORDS))
    has_dpi = len(resolution) == 9 and resolution[8] == 1
    return replace(
        decoded,
        exif=exif_blocks[0].removeprefix(b"Exif\0\0") if exif_blocks else None,
        xmp=xmp_packets[0] if xmp_packets else decoded.xmp,
        comments=_read_texts(chunks, COMMENT_KEYWORD),
        dpi=(int.from_bytes(resolution[:4]) * INCH, int.from_bytes(resolution[4:8]) * INCH) if has_dpi else None,
        colour_codes=select_colour_codes(first.get(b"cICP", b"")),
        light_level=_convert_light_level(light_level) if len(light_level) == 8 else None,
        png_chunks=carried | _expand_chunks(first, sample_count),
        omitted=tuple(
            "the data after the image" if name == TRAILER else f"the {name.decode()} chunk" for name in omitted
        ),
    )


def _read_texts(chunks: Chunks, keywords: bytes | tuple[bytes, ...]) -> tuple[bytes, ...]:
    texts, unread_size = [], MAX_TEXT_SIZE
    for name, payload in ((type, chunk) for type in TEXT_TYPES for chunk in chunks.get(type, [])):
        if payload.startswith(keywords) and unread_size > 0:
            text, is_compressed = payload.partition(b"\0")[2], name == b"zTXt"
            if name == b"iTXt":  # after the compression's flag and method come a language and a translated keyword
                text, is_compressed = b"\0" + text[2:].split(b"\0", 2)[-1], text[:1] == b"\1"
            text = text if name == b"tEXt" else text[1:]
            with suppress(zlib.error):
                texts.append(zlib.decompressobj().decompress(text, unread_size) if is_compressed else text)
                unread_size -= len(texts[-1])
    return tuple(texts)


def _read_raw_profiles(chunks: Chunks, keywords: bytes | tuple[bytes, ...]) -> tuple[bytes, ...]:
    """Each is its name, its length and its bytes in hexadecimal."""
    with suppress(ValueError, IndexError):
        return tuple(bytes.fromhex(text.split(None, 2)[2].decode()) for text in _read_texts(chunks, keywords))
    return ()


def _convert_light_level(payload: bytes) -> tuple[int, int]:
    maximum, average = (round(level / LIGHT_LEVEL_UNIT) for level in struct.unpack(">II", payload))
    return maximum, average


def _expand_chunks(first: dict[bytes, bytes], sample_count: int) -> Chunks:
    """The background and the significant bits, for pixels that were expanded to 8 bits or given alpha."""
    (bit_depth, colour_type), chunks = first[b"IHDR"][8:10], {}
    if background := first.get(b"bKGD"):
        if colour_type == PALETTE:
            colour = first.get(b"PLTE", b"")[3 * background[0] :][:3].ljust(3, b"\0")
            chunks[b"bKGD"] = [struct.pack(">3H", *colour)]
        elif bit_depth < 8:
            chunks[b"bKGD"] = [((background[-1] * 255 // (2**bit_depth - 1)) & 255).to_bytes(2)]
    if bits := first.get(b"sBIT"):
        chunks[b"sBIT"] = [bits.ljust(sample_count, bytes([max(8, bit_depth)]))]
    return chunks


def scale_chunks(chunks: Chunks, factor: float) -> tuple[Chunks, list[str]]:
    """For an image that was resized by `factor`. Also returns what had to be removed."""
    scaled = {name: payloads for name, payloads in chunks.items() if name not in (*IN_PIXELS, b"sCAL")}
    with suppress(KeyError, ValueError):
        unit, sizes = chunks[b"sCAL"][0][:1], chunks[b"sCAL"][0][1:].split(b"\0")
        scaled[b"sCAL"] = [unit + b"\0".join(repr(float(size) / factor).encode() for size in sizes)]
    return scaled, [f"the {name.decode()} chunk" for name in chunks if name not in scaled]


def list_own_chunks(chunks: Chunks) -> list[str]:
    """Those whose content no other format gets."""
    shared_types = (b"iCCP", b"sRGB", b"cICP", b"cLLI", b"pHYs", b"sBIT")
    shared_keywords = (XMP_KEYWORD, COMMENT_KEYWORD, RAW_XMP_KEYWORD, *RAW_EXIF_KEYWORDS)
    return [
        name.decode()
        for name, payloads in chunks.items()
        if name not in shared_types and not all(text.startswith(shared_keywords) for text in payloads)
    ]


def add_metadata(start: bytes, metadata: Metadata) -> bytes | None:
    """The start of an encoded file with our chunks in place of libvips's, or None if it is still too short."""
    if b"IDAT" not in start[HEADER_SIZE:]:
        return None
    chunks = dict(_make_chunks(metadata) if metadata.png_chunks is None else metadata.png_chunks)
    chunks[b"eXIf"] = [metadata.exif] if metadata.exif else []
    replaced_keywords = (XMP_KEYWORD, RAW_XMP_KEYWORD) * bool(metadata.xmp) + RAW_EXIF_KEYWORDS * bool(metadata.exif)
    for name in TEXT_TYPES:
        chunks[name] = [payload for payload in chunks.get(name, []) if not payload.startswith(replaced_keywords)]
    chunks[b"iTXt"] += [XMP_KEYWORD + UNCOMPRESSED + metadata.xmp] if metadata.xmp else []
    carried = b"".join(pack_chunk(name, payload) for name, payloads in chunks.items() for payload in payloads)
    return start[:HEADER_SIZE] + carried + start[start.index(b"IDAT", HEADER_SIZE) - 4 :]


def _make_chunks(metadata: Metadata) -> Chunks:
    chunks = {}
    if metadata.colour_codes:
        chunks[b"cICP"] = [metadata.colour_codes + b"\0\1"]  # as full-range RGB
    if metadata.light_level:
        chunks[b"cLLI"] = [struct.pack(">II", *(level * LIGHT_LEVEL_UNIT for level in metadata.light_level))]
    if metadata.icc:
        chunks[b"iCCP"] = [b"ICC profile\0\0" + zlib.compress(metadata.icc)]
    if metadata.dpi:
        chunks[b"pHYs"] = [struct.pack(">IIB", *(min(round(dpi / INCH), 2**31 - 1) for dpi in metadata.dpi), 1)]
    for comment in (comment.replace(b"\0", b"") for comment in metadata.comments):
        is_utf8 = not comment.isascii() and comment.decode(errors="ignore").encode() == comment  # else Latin-1
        chunks.setdefault(b"iTXt" if is_utf8 else b"tEXt", []).append(
            COMMENT_KEYWORD + UNCOMPRESSED * is_utf8 + comment
        )
    return chunks
