"""OME-XML, edited rather than rebuilt, so that all that we do not understand survives."""

import copy
import math
import re
import uuid
from collections.abc import Callable
from itertools import groupby, product
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from reband.errors import RebandError
from reband.image.image import Image
from reband.io.tiff_layout import OmeDescription, TiffLayout

Plane = tuple[int, ...]  # its indices along Z, C and T, in the order of storage with the slowest first
Block = list[list[int]]  # the indices along each of those axes; it holds all their combinations

TYPE_NAMES = {"float32": "float", "float64": "double"}
STEP_NAMES = {"Z": "PhysicalSizeZ", "T": "TimeIncrement"}
COORDINATE_NAMES = {"X", "Y", "X1", "Y1", "X2", "Y2", "Width", "Height", "RadiusX", "RadiusY", "Points", "A02", "A12"}
MAX_SET_PLANES = 10_000_000


def read_description(
    xml: str, path: Path, page_count: int, get_page_size: Callable[[int], tuple[int, int]]
) -> OmeDescription | None:
    """None if it describes none of the file's pages. `get_page_size` gives the width and height of an IFD."""
    root = _parse_xml(xml)
    own_id = root.get("UUID")
    if (binary_only := root.find("BinaryOnly")) is not None:
        if not (metadata_path := path.with_name(Path(binary_only.get("MetadataFile") or "_").name)).is_file():
            return None
        root = _parse_xml(xml := _read_metadata_file(metadata_path))
    names = {(element.text or "").strip(): element.get("FileName", "") for element in root.iterfind(".//TiffData/UUID")}
    own_id, plane_count, declared_count = _identify_file(own_id, names, path.name), 0, 0
    annotations = root.iterfind("StructuredAnnotations/*")
    modulo_ids = {element.get("ID") for element in annotations if element.get("Namespace", "").endswith("modulo")}
    for image in root.findall("Image[Pixels]"):
        if (pixels := _get_pixels(image)).find("TiffData") is None:
            continue
        planes = _map_planes(pixels, own_id, page_count, own_id)
        if planes and get_page_size(min(planes.values())) != (int(pixels.attrib["SizeX"]), int(pixels.attrib["SizeY"])):
            planes = {}
        plane_count, declared_count = plane_count + len(planes), declared_count + math.prod(_get_shape(pixels))
        pixels[:] = [child for child in pixels if child.tag != "TiffData"]
        if len(planes) < math.prod(_get_shape(pixels)):  # a modulo annotation divides the declared sizes
            image[:] = [child for child in image if child.tag != "AnnotationRef" or child.get("ID") not in modulo_ids]
        blocks, index = _split_into_blocks(sorted(planes)), list(root).index(image)
        root[index : index + 1] = [_describe_block(image, block, number, planes) for number, block in enumerate(blocks)]
    image_ids = {image.get("ID") for image in root.iterfind("Image")}
    for parent in root.iterfind(".//ImageRef/.."):
        parent[:] = [child for child in parent if child.tag != "ImageRef" or child.get("ID") in image_ids]
    if not plane_count:
        return None
    if own_id:
        root.set("UUID", own_id)
    has_set = len(names) > 1 and declared_count <= MAX_SET_PLANES
    has_set = has_set and all(
        name and Path(name).name == name and path.with_name(name).is_file() for name in names.values()
    )
    own_xml, file_count = _serialize(root).decode(), max(1, len(names))
    return OmeDescription(
        own_xml, plane_count, declared_count, xml if has_set else None, own_id, page_count, file_count
    )


def _read_metadata_file(path: Path) -> str:
    if path.suffix.lower() in (".ome", ".xml"):
        return _serialize(_parse_xml(path.read_bytes())).decode()
    import tifffile

    return str(tifffile.tiffcomment(path))


def _identify_file(root_id: str | None, names: dict[str, str], file_name: str) -> str:
    """A file's name counts only where it has no UUID, since users rename files."""
    if root_id and (root_id in names or len(names) != 1):
        return root_id
    matching_ids = [file_id for file_id, name in names.items() if len(names) == 1 or name.lower() == file_name.lower()]
    if names and not matching_ids:
        example = next(iter(names.values()))
        raise RebandError(
            f"a renamed part of a multi-file OME set, without a UUID; restore its original name, as in {example}"
        )
    return matching_ids[0] if matching_ids else ""


def _parse_xml(xml: str | bytes) -> Element:
    """Tags lose OME's namespace, which becomes the default one: readers look for a plain <OME> element."""
    root = ElementTree.fromstring(xml)
    if namespace := root.tag.removesuffix("OME"):
        for element in root.iter():
            element.tag = element.tag.removeprefix(namespace)
        root.set("xmlns", namespace.strip("{}"))
    return root


def _serialize(root: Element) -> bytes:
    return bytes(ElementTree.tostring(root, encoding="UTF-8", xml_declaration=True))


def _get_pixels(image: Element) -> Element:
    return image.findall("Pixels")[0]


def _get_axes(pixels: Element) -> str:
    return pixels.attrib["DimensionOrder"][:1:-1]


def _get_sample_count(pixels: Element) -> int:
    return next((int(channel.get("SamplesPerPixel", 1)) for channel in pixels.iterfind("Channel")), 1)


def _get_shape(pixels: Element) -> list[int]:
    sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in _get_axes(pixels)}
    return list((sizes | {"C": max(1, sizes["C"] // _get_sample_count(pixels))}).values())


def _map_planes(pixels: Element, file_id: str, page_count: int, default_id: str) -> dict[Plane, int]:
    """The IFD of each plane that lies among the first `page_count` pages of a file."""
    shape, axes, planes = _get_shape(pixels), _get_axes(pixels), dict[Plane, int]()
    _, middle_size, inner_size = shape
    for data in pixels.iterfind("TiffData"):
        first = [int(data.get(f"First{axis}", 0)) for axis in axes]
        if data.findtext("UUID", default_id).strip() != file_id or not all(
            0 <= a < b for a, b in zip(first, shape, strict=True)
        ):
            continue
        first_page, start = int(data.get("IFD", 0)), (first[0] * middle_size + first[1]) * inner_size + first[2]
        count = int(data.get("PlaneCount", data.get("NumPlanes", "IFD" in data.attrib))) or page_count
        for offset in range(min(count, page_count - first_page, math.prod(shape) - start)):
            outer_index, inner_index = divmod(start + offset, inner_size)
            planes[*divmod(outer_index, middle_size), inner_index] = first_page + offset
    return planes


def _split_into_blocks(planes: list[Plane]) -> list[Block]:
    """An acquisition that stopped within a volume gives its whole volumes, and then the rest. `planes` are sorted."""
    if not planes or not planes[0]:
        return [[]] * len(planes)
    inner_planes = [(index, [plane[1:] for plane in group]) for index, group in groupby(planes, lambda plane: plane[0])]
    runs = [(inner, [index for index, _ in run]) for inner, run in groupby(inner_planes, lambda pair: pair[1])]
    return [[indices, *block] for inner, indices in runs for block in _split_into_blocks(inner)]


def _describe_block(image: Element, block: Block, number: int, pages: dict[Plane, int]) -> Element:
    """A copy of the <Image>, cut down to the block."""
    pixels = _get_pixels(image := copy.deepcopy(image))
    axes, sample_count = _get_axes(pixels), _get_sample_count(pixels)
    new_indices = {
        axis: {old: new for new, old in enumerate(indices)} for axis, indices in zip(axes, block, strict=True)
    }
    for axis, indices in zip(axes, block, strict=True):
        pixels.set(f"Size{axis}", str(len(indices) * (sample_count if axis == "C" else 1)))
        if axis in STEP_NAMES and indices[-1] - indices[0] >= len(indices):  # it skips planes
            pixels.attrib.pop(STEP_NAMES[axis], None)
    channels = [channel for index, channel in enumerate(pixels.iterfind("Channel")) if index in new_indices["C"]]
    others = [child for child in pixels if child.tag not in ("Channel", "Plane")]
    planes = [
        plane
        for plane in pixels.iterfind("Plane")
        if all(int(plane.get(f"The{axis}", 0)) in new_indices[axis] for axis in axes)
    ]
    for plane, axis in product(planes, axes):
        plane.set(f"The{axis}", str(new_indices[axis][int(plane.get(f"The{axis}", 0))]))
    positions = zip(product(*(range(len(indices)) for indices in block)), product(*block), strict=True)
    pixels[:] = [*channels, *(_make_tiff_data(axes, new, pages[old]) for new, old in positions), *planes, *others]
    for element in (image, pixels, *channels) if number else ():
        element.set("ID", f"{element.get('ID')}:part{number}")
    return image


def _make_tiff_data(axes: str, plane: Plane, page: int) -> Element:
    firsts = {f"First{axis}": str(index) for axis, index in zip(axes, plane, strict=True)}
    return Element("TiffData", firsts, IFD=str(page), PlaneCount="1")


def _replace_tiff_data(pixels: Element, elements: list[Element]) -> None:
    index = list(pixels).index(pixels.findall("TiffData")[0])
    pixels[index:] = [*elements, *(child for child in pixels[index:] if child.tag != "TiffData")]


def write_description(
    description: OmeDescription, images: list[Image], rename_sibling: Callable[[str], str] | None
) -> tuple[bytes, list[str]]:
    """For a file of these images, as a part of its set if all of that is written. Also returns what it omits."""
    if description.set_xml and rename_sibling:
        root = _describe_set(description, images[0], rename_sibling)
    else:
        root = _describe_pictures(description, images)
    omitted = _scale_regions(root, images[0].scale_factor) if images[0].scale_factor != 1 else []
    if description.file_id:
        root.set("UUID", _derive_id(description.file_id))
    return _serialize(root), omitted


def _scale_regions(root: Element, factor: float) -> list[str]:
    """A mask is a bitmap of the old size, so its region is removed. Returns what was."""
    mask_ids = {region.get("ID") for region in root.iterfind("ROI") if region.find(".//Mask") is not None}
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag not in ("ROI", "ROIRef") or child.get("ID") not in mask_ids]
    for element in root.iterfind("ROI//*"):
        for name in COORDINATE_NAMES & element.attrib.keys():
            element.set(
                name, re.sub(r"[^\s,]+", lambda match: f"{float(match[0]) * factor:.10g}", element.attrib[name])
            )
    return ["OME's mask regions"] * bool(mask_ids)


def _derive_id(file_id: str) -> str:
    return uuid.uuid5(uuid.NAMESPACE_URL, f"{file_id}/restored").urn


def _describe_pictures(description: OmeDescription, images: list[Image]) -> Element:
    root, remaining, page = _parse_xml(description.xml), iter(images), 0
    for pixels, image in zip(root.findall("Image/Pixels[TiffData]"), remaining, strict=False):
        _update_pixels(pixels, image.scale_factor, image.pixels.dtype.name)
        pixels.attrib |= {f"Size{axis}": str(image.size(axis)) for axis in "XY"}
        _replace_tiff_data(pixels, [Element("TiffData", IFD=str(page), PlaneCount=str(image.planes))])
        page += image.planes
        for _ in range(layout.levels if (layout := image.metadata.get_container(TiffLayout)) else 0):
            next(remaining)
    return root


def _describe_set(description: OmeDescription, image: Image, rename_sibling: Callable[[str], str]) -> Element:
    """Every file of the set writes its blocks in order, so each can tell where the others put their planes."""
    root = _parse_xml(description.set_xml or "")
    own_type = _parse_xml(description.xml).findall("Image/Pixels[TiffData]")[0].get("Type")
    is_converted = own_type != TYPE_NAMES.get(image.pixels.dtype.name, image.pixels.dtype.name)
    names = {(element.text or "").strip(): element.get("FileName", "") for element in root.iterfind(".//TiffData/UUID")}
    page_counts = dict.fromkeys([description.file_id, *names], 0)
    for pixels in root.findall("Image/Pixels[TiffData]"):
        by_file: dict[str, Element] = {}
        elements = []
        for data in pixels.findall("TiffData"):
            file_id = data.findtext("UUID", description.file_id).strip()
            by_file.setdefault(file_id, Element("Pixels", pixels.attrib)).append(data)
        for file_id, part in by_file.items():
            part.extend(pixels.findall("Channel")[:1])
            # A <TiffData> without attributes means all pages, and another file is taken to have as many as this one.
            has_counts = file_id != description.file_id and any({"IFD", "PlaneCount"} & {*data.attrib} for data in part)
            planes = _map_planes(part, file_id, MAX_SET_PLANES if has_counts else description.page_count, file_id)
            for plane in (plane for block in _split_into_blocks(sorted(planes)) for plane in product(*block)):
                elements.append(_make_tiff_data(_get_axes(pixels), plane, page_counts[file_id]))
                link = ElementTree.SubElement(elements[-1], "UUID", FileName=rename_sibling(names.get(file_id, "")))
                link.text, page_counts[file_id] = _derive_id(file_id), page_counts[file_id] + 1
        _replace_tiff_data(pixels, elements)
        _update_pixels(pixels, image.scale_factor, image.pixels.dtype.name if is_converted else pixels.attrib["Type"])
    return root


def _update_pixels(pixels: Element, factor: float, type_name: str) -> None:
    for axis in "XY":
        pixels.set(f"Size{axis}", str(round(int(pixels.attrib[f"Size{axis}"]) * factor)))
        if size := pixels.get(f"PhysicalSize{axis}"):
            pixels.set(f"PhysicalSize{axis}", repr(float(size) / factor))
    if pixels.get("Type") != (type_name := TYPE_NAMES.get(type_name, type_name)):
        pixels.set("Type", type_name)
        pixels.attrib.pop("SignificantBits", None)
    pixels.set("BigEndian", "false")
