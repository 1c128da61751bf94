"""What an AVIF file holds besides its primary image, and libvips would drop: HDR properties, gain maps and video."""

from dataclasses import replace

from reband.errors import RebandError
from reband.image.metadata import Metadata
from reband.io import exif, xmp
from reband.io.heif import Box, Container, Item, Property, Reference

IMAGE_TYPES, GAIN_MAP_TYPE, VIDEO_BOX = (b"av01", b"grid"), b"tmap", b"mpvd"
TRANSFORMS = (b"clap", b"irot", b"imir")  # the decoder applies them
LIGHT_LEVEL = b"clli"
CARRIED_PROPERTIES = (b"mdcv", b"cclv", b"amve", b"reve", b"ndwt", b"pasp", b"udes", b"altt", b"crtt")
ALPHA_URN = b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha"


def read_metadata(container: Container, decoded: Metadata, width: int, height: int) -> Metadata:
    primary = container.items[container.primary_id]
    _validate_single_image(container)
    attached_ids, omitted = _find_attached_ids(container), []
    exif_block, xmp_packet = decoded.exif, decoded.xmp
    if any(primary.get_property(type) is not None for type in TRANSFORMS):
        xmp_packet = xmp_packet and xmp.scale_sizes(xmp_packet, 1, width, height)
        attached_ids, omitted = [], ["the gain map or depth map of a rotated or cropped AVIF"] * bool(attached_ids)
    if other_types := {box.type for box in container.other_boxes} - {VIDEO_BOX}:
        omitted.append(f"the boxes {', '.join(sorted(type.decode('latin-1') for type in other_types))}")
    properties = [entry for entry in primary.properties if entry.box.type in CARRIED_PROPERTIES]
    items = {container.primary_id: Item(primary.type, b"", False, properties=properties)}
    items |= {item_id: container.items[item_id] for item_id in attached_ids}
    light_level = primary.get_property(LIGHT_LEVEL)
    colours = [box.payload[4:8] for box, _ in primary.properties if box.type == b"colr" and box.payload[:4] == b"nclx"]
    return replace(
        decoded,
        # Only the container's transforms count in AVIF, and the decoder has applied them.
        exif=exif_block and exif.set_numbers(exif_block, {exif.ORIENTATION: 1}),
        xmp=xmp_packet and xmp.reset_orientation(xmp_packet),
        colour_codes=select_colour_codes(colours[0][1::2]) if colours else None,
        light_level=(int.from_bytes(light_level[:2]), int.from_bytes(light_level[2:])) if light_level else None,
        container=replace(
            container, items=items, other_boxes=[box for box in container.other_boxes if box.type == VIDEO_BOX]
        ),
        omitted=tuple(omitted),
    )


def select_colour_codes(codes: bytes) -> bytes | None:
    """The primaries and transfer codes of ITU-T H.273, unless they are sRGB's or unspecified."""
    return None if len(codes) < 2 or (codes[0] in (1, 2) and codes[1] in (2, 13)) else codes[:2]


def _validate_single_image(container: Container) -> None:
    dependent_ids = {container.primary_id, *(item_id for group in container.alternatives for item_id in group)}
    for type, from_id, to_ids in container.references:
        dependent_ids.update(to_ids if type == b"dimg" else [from_id])
    images = [item for item_id, item in container.items.items() if item_id not in dependent_ids]
    if count := sum(item.type in IMAGE_TYPES and not item.is_hidden for item in images):
        raise RebandError(f"this AVIF holds {count + 1} images; save them as separate files")


def _find_attached_ids(container: Container) -> list[int]:
    """Gain maps and auxiliary images other than alpha, with the items that they are derived from or described by."""
    items, primary_id = container.items, container.primary_id
    references = [reference for reference in container.references if reference.from_id in items]
    found = {
        from_id
        for type, from_id, to_ids in references
        if primary_id in to_ids
        and (
            items[from_id].type == GAIN_MAP_TYPE
            or (type == b"auxl" and ALPHA_URN not in (items[from_id].get_property(b"auxC") or ALPHA_URN))
        )
    }
    for _ in range(2):  # a gain map's image can be a grid of tiles
        found |= {to_id for type, from_id, ids in references if type == b"dimg" and from_id in found for to_id in ids}
        found.discard(primary_id)
    found |= {from_id for type, from_id, ids in references if type == b"cdsc" and found.issuperset(ids)}
    return sorted(found & items.keys())


def add_metadata(encoded: Container, metadata: Metadata) -> None:
    """In place."""
    primary = encoded.items[encoded.primary_id]
    if metadata.colour_codes:
        for index, (box, _) in enumerate(primary.properties):
            if box.type == b"colr" and box.payload[:4] == b"nclx":
                codes = b"".join(code.to_bytes(2) for code in metadata.colour_codes)
                primary.properties[index] = Property(Box(b"colr", b"nclx" + codes + box.payload[8:]))
    if metadata.light_level:
        levels = b"".join(min(level, 0xFFFF).to_bytes(2) for level in metadata.light_level)
        primary.properties.insert(0, Property(Box(LIGHT_LEVEL, levels)))  # descriptive ones precede the transforms
    for item in encoded.items.values():
        if item.type == b"Exif" and metadata.exif:  # libvips has laid it out anew, which breaks makers' notes
            item.data = bytes(4) + metadata.exif
    if source := metadata.get_container(Container):
        primary.properties[:0] = source.items[source.primary_id].properties
        _attach_items(encoded, source)
        encoded.other_boxes = source.other_boxes


def _attach_items(encoded: Container, source: Container) -> None:
    attached_ids = [item_id for item_id in source.items if item_id != source.primary_id]
    new_ids = {item_id: new_id for new_id, item_id in enumerate(attached_ids, 1 + max(encoded.items))}
    size = Property(Box(b"ispe", encoded.items[encoded.primary_id].get_property(b"ispe") or b""))
    for item_id, new_id in new_ids.items():
        item = encoded.items[new_id] = replace(source.items[item_id])
        if item.type == GAIN_MAP_TYPE:  # it stands for the tone-mapped image, which has the primary's size
            item.properties = [size if entry.box.type == b"ispe" else entry for entry in item.properties]
            encoded.file_type += GAIN_MAP_TYPE
    new_ids[source.primary_id] = encoded.primary_id
    for type, from_id, to_ids in source.references:
        if from_id in attached_ids and new_ids.keys() >= set(to_ids):
            encoded.references.append(Reference(type, new_ids[from_id], tuple(new_ids[to_id] for to_id in to_ids)))
    groups = (tuple(new_ids[item_id] for item_id in group if item_id in new_ids) for group in source.alternatives)
    encoded.alternatives += [group for group in groups if len(group) > 1]
