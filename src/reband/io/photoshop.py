"""Photoshop's image resources, in which JPEG holds IPTC."""

PREFIX, SIGNATURE = b"Photoshop 3.0\0", b"8BIM"
IPTC_ID, IPTC_DIGEST_ID = 0x0404, 0x0425


def parse_resources(content: bytes) -> dict[int, bytes]:
    resources, position = {}, 0
    while content[position : position + 4] == SIGNATURE:
        name_size = int.from_bytes(content[position + 6 : position + 7]) // 2 * 2 + 2  # with its length byte, padded
        start = position + 6 + name_size + 4
        size = int.from_bytes(content[start - 4 : start])
        resources[int.from_bytes(content[position + 4 : position + 6])] = content[start : start + size]
        position = start + size + size % 2
    return resources


def pack_iptc(iptc: bytes) -> bytes:
    return SIGNATURE + IPTC_ID.to_bytes(2) + b"\0\0" + len(iptc).to_bytes(4) + iptc + bytes(len(iptc) % 2)
