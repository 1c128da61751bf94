"""The HEIF container of an AVIF file (ISO/IEC 23008-12), as items with properties and references."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from reband.errors import RebandError

HANDLER = bytes(8) + b"pict" + bytes(13)


class Box(NamedTuple):
    type: bytes
    payload: bytes


class Property(NamedTuple):
    box: Box
    is_essential: bool = False


class Reference(NamedTuple):
    type: bytes
    from_id: int
    to_ids: tuple[int, ...]


@dataclass
class Item:
    type: bytes
    name: bytes  # null-terminated, and followed by a content type where the item has one
    is_hidden: bool
    data: bytes = b""
    properties: list[Property] = field(default_factory=list)

    def get_property(self, type: bytes) -> bytes | None:
        return next((box.payload for box, _ in self.properties if box.type == type), None)


@dataclass
class Container:
    file_type: bytes  # the major brand, its version and the compatible brands
    primary_id: int
    items: dict[int, Item]
    references: list[Reference]
    alternatives: list[tuple[int, ...]]  # groups of items that show the same image, by preference
    other_boxes: list[Box]  # at the top level


class _Reader(io.BytesIO):
    def read_integer(self, size: int) -> int:
        if len(data := self.read(size)) < size:
            raise RebandError("damaged AVIF file (it is truncated)")
        return int.from_bytes(data)

    def read_version_and_flags(self) -> tuple[int, int]:
        return self.read_integer(1), self.read_integer(3)


def locate_boxes(file: BinaryIO) -> Iterator[tuple[bytes, int, int, int]]:
    """Each box's type, and the offsets of its start, its payload and its end, which may lie beyond the file's."""
    start, file_size = 0, file.seek(0, io.SEEK_END)
    while start + 8 <= file_size:
        file.seek(start)
        header = file.read(16)
        size, header_size = int.from_bytes(header[:4]) or file_size - start, 8
        if size == 1:
            size, header_size = int.from_bytes(header[8:]), 16
        if size < header_size:
            return
        yield header[4:8], start, start + header_size, start + size
        start += size


def _parse_boxes(content: bytes, skipped_types: tuple[bytes, ...] = ()) -> list[Box]:
    locations = locate_boxes(io.BytesIO(content))
    return [Box(type, content[start:end]) for type, _, start, end in locations if type not in skipped_types]


def pack_box(type: bytes, *parts: bytes) -> bytes:
    return (8 + sum(map(len, parts))).to_bytes(4) + type + b"".join(parts)


def parse_container(content: bytes) -> Container:
    top_level = _parse_boxes(content, (b"mdat", b"free", b"skip"))
    boxes = dict(top_level) | dict(_parse_boxes(dict(top_level).get(b"meta", b"")[4:]))
    try:
        items = _parse_items(boxes[b"iinf"])
        _read_item_data(items, boxes[b"iloc"], content, boxes.get(b"idat", b""))
        _read_properties(items, _parse_boxes(boxes[b"iprp"]))
        if (primary_id := int.from_bytes(boxes[b"pitm"][4:])) not in items:
            raise KeyError(primary_id)
        references = _parse_references(boxes.get(b"iref", b""))
        groups = [_Reader(box.payload[8:]) for box in _parse_boxes(boxes.get(b"grpl", b"")) if box.type == b"altr"]
        alternatives = [tuple(group.read_integer(4) for _ in range(group.read_integer(4))) for group in groups]
        other_boxes = [box for box in top_level if box.type not in (b"ftyp", b"meta")]
        return Container(boxes[b"ftyp"], primary_id, items, references, alternatives, other_boxes)
    except LookupError:
        raise RebandError("damaged AVIF file (a box or an item is missing)") from None


def _parse_items(item_info: bytes) -> dict[int, Item]:
    items = {}
    for box in _parse_boxes(item_info[8 if item_info[0] else 6 :]):
        reader = _Reader(box.payload)
        version, flags = reader.read_version_and_flags()
        item_id, _protection_index = reader.read_integer(4 if version > 2 else 2), reader.read_integer(2)
        items[item_id] = Item(reader.read(4), reader.read(), bool(flags & 1))
    return items


def _read_item_data(items: dict[int, Item], locations: bytes, content: bytes, inline_data: bytes) -> None:
    reader, unread_size = _Reader(locations), 2 * len(content)  # overlapping extents must not multiply the memory
    version, _ = reader.read_version_and_flags()
    (offset_size, length_size), (base_size, index_size) = (divmod(reader.read_integer(1), 16) for _ in range(2))
    id_size, distinct_data = 4 if version > 1 else 2, dict[object, bytes]()
    for _ in range(reader.read_integer(id_size)):
        item = items[reader.read_integer(id_size)]
        source = (content, inline_data)[reader.read_integer(2) & 15 if version else 0]
        _reference_index, base, extents = reader.read_integer(2), reader.read_integer(base_size), []
        for _ in range(reader.read_integer(2)):
            reader.read_integer(index_size if version else 0)
            start = base + reader.read_integer(offset_size)
            length = reader.read_integer(length_size) or max(1, len(source) - start)
            if start + length > len(source):
                raise RebandError("damaged AVIF file (it is truncated)")
            extents.append((start, start + length))
        if (key := (source is content, *extents)) not in distinct_data:  # a grid's tiles can share their data
            if (unread_size := unread_size - sum(end - start for start, end in extents)) < 0:
                raise RebandError("damaged AVIF file (its items overlap)")
            distinct_data[key] = b"".join(source[start:end] for start, end in extents)
        item.data = distinct_data[key]


def _read_properties(items: dict[int, Item], boxes: list[Box]) -> None:
    properties = _parse_boxes(dict(boxes)[b"ipco"])
    for reader in (_Reader(box.payload) for box in boxes if box.type == b"ipma"):
        version, flags = reader.read_version_and_flags()
        index_size = 1 + flags % 2
        for _ in range(reader.read_integer(4)):
            item = items.get(reader.read_integer(4 if version else 2))  # a group can have properties too
            for _ in range(reader.read_integer(1)):
                is_essential, number = divmod(reader.read_integer(index_size), 1 << 8 * index_size - 1)
                if item and number:
                    item.properties.append(Property(properties[number - 1], bool(is_essential)))


def _parse_references(payload: bytes) -> list[Reference]:
    references, id_size = [], 4 if payload[:1] == b"\1" else 2
    for box in _parse_boxes(payload[4:]):
        reader = _Reader(box.payload)
        from_id, count = reader.read_integer(id_size), reader.read_integer(2)
        references.append(Reference(box.type, from_id, tuple(reader.read_integer(id_size) for _ in range(count))))
    return references


def write_container(file: BinaryIO, container: Container) -> None:
    """Item IDs must fit into 16 bits."""
    file_type = pack_box(b"ftyp", container.file_type)
    data_offset = len(file_type) + len(_pack_meta(container, 0)) + 8
    file.writelines([file_type, _pack_meta(container, data_offset)])
    file.write(pack_box(b"mdat", *(container.items[item_id].data for item_id in sorted(container.items))))
    file.writelines(pack_box(*box) for box in container.other_boxes)


def _pack_integers(size: int, *values: int) -> bytes:
    return b"".join(value.to_bytes(size) for value in values)


def _pack_meta(container: Container, data_offset: int) -> bytes:
    items, version = container.items, bytes(4)
    properties = list(dict.fromkeys(box for item in items.values() for box, _ in item.properties))
    locations, infos, associations = [], [], []
    for item_id, item in sorted(items.items()):
        locations.append(_pack_integers(2, item_id, 0, 1) + _pack_integers(4, data_offset, len(item.data)))
        data_offset += len(item.data)
        infos.append(
            pack_box(b"infe", bytes([2, 0, 0, item.is_hidden]), _pack_integers(2, item_id, 0), item.type, item.name)
        )
        if numbers := [is_essential << 15 | 1 + properties.index(box) for box, is_essential in item.properties]:
            associations.append(item_id.to_bytes(2) + bytes([len(numbers)]) + _pack_integers(2, *numbers))
    references = [
        pack_box(type, _pack_integers(2, from_id, len(ids), *ids)) for type, from_id, ids in container.references
    ]
    groups = [
        pack_box(b"altr", version, _pack_integers(4, group_id, len(ids), *ids))
        for group_id, ids in enumerate(container.alternatives, 1 + max(items))
    ]
    return pack_box(
        b"meta",
        version,
        pack_box(b"hdlr", HANDLER),
        pack_box(b"pitm", version, container.primary_id.to_bytes(2)),
        pack_box(b"iloc", version, b"\x44\0", len(items).to_bytes(2), *locations),
        pack_box(b"iinf", version, len(items).to_bytes(2), *infos),
        pack_box(b"iref", version, *references) if references else b"",
        pack_box(
            b"iprp",
            pack_box(b"ipco", *(pack_box(*box) for box in properties)),
            pack_box(b"ipma", _pack_integers(4, 1, len(associations)), *associations),
        ),
        pack_box(b"grpl", *groups) if groups else b"",
    )
