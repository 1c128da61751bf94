"""Keeping XMP true. A packet keeps its bytes unless a property must change."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from xml.dom import minidom
from xml.parsers.expat import ExpatError

Property = minidom.Attr | minidom.Element  # RDF writes a simple one either way

RDF, TIFF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://ns.adobe.com/tiff/1.0/"
EXIF, NOTE = "http://ns.adobe.com/exif/1.0/", "http://ns.adobe.com/xmp/note/"
GOOGLE = "http://ns.google.com/photos/1.0/"
DIMENSIONS, AREA = "http://ns.adobe.com/xap/1.0/sType/Dimensions#", "http://ns.adobe.com/xmp/sType/Area#"
IPTC = "http://iptc.org/std/Iptc4xmpExt/2008-02-29/"

# Patterns for the names of properties, by namespace.
WIDTHS, HEIGHTS = {TIFF: "ImageWidth", EXIF: "PixelXDimension"}, {TIFF: "ImageLength", EXIF: "PixelYDimension"}
IN_PIXELS = {
    f"{GOOGLE}panorama/": r"\w+Pixels|LargestValidInteriorRect\w+",
    f"{GOOGLE}depthmap/": "ImageWidth|ImageHeight",
    "http://www.dji.com/drone-dji/1.0/": "CalibratedFocalLength|CalibratedOpticalCenter[XY]",
    EXIF: "FocalPlane[XY]Resolution|SubjectArea|SubjectLocation",
}
WITH_UNIT = {DIMENSIONS: "[wh]", AREA: "[xywhd]", IPTC: "rb(X|Y|W|H|Rx)"}  # in pixels where their structure says so
UNITS = {DIMENSIONS: "unit", AREA: "unit", IPTC: "rbUnit"}
ATTACHMENTS = {  # they announce what follows the primary image in the file
    f"{GOOGLE}container/": ".+",
    f"{GOOGLE}camera/": r"MotionPhoto\w*|MicroVideo\w*",
    "http://ns.google.com/photos/dd/1.0/device/": ".+",
    "http://ns.google.com/photos/dd/1.0/device": ".+",
    "http://ns.adobe.com/hdr-gain-map/1.0/": ".+",
    "http://ns.apple.com/HDRGainMap/1.0/": ".+",
}


def scale_sizes(packet: bytes, factor: float, width: int, height: int) -> bytes:
    """For an image that was resized by `factor` to `width` by `height`."""

    def scale_number(match: re.Match[str]) -> str:
        value = float(match[0]) * factor
        return f"{value:.10g}" if "." in match[0] else str(round(value))

    def edit(document: minidom.Document) -> None:
        for names, size in ((WIDTHS, width), (HEIGHTS, height)):
            for node in _find_properties(document, names):
                _set_values(node, lambda _, size=size: str(size))  # type: ignore[misc]
        in_pixels = [node for node in _find_properties(document, WITH_UNIT) if _get_unit(node) == "pixel"]
        for node in [*_find_properties(document, IN_PIXELS), *in_pixels]:  # a rational's numerator only
            _set_values(node, lambda text: re.sub(r"\d+(\.\d+)?", scale_number, text, count=1))

    return _edit_packet(packet, edit)


def reset_orientation(packet: bytes) -> bytes:
    """For an image that was rotated upright."""

    def edit(document: minidom.Document) -> None:
        for node in _find_properties(document, {TIFF: "Orientation"}):
            _set_values(node, lambda _: "1")

    return _edit_packet(packet, edit)


def remove_attachments(packet: bytes) -> bytes:
    return _edit_packet(packet, lambda document: _remove_properties(document, ATTACHMENTS))


def merge_extension(packet: bytes, extension: bytes) -> bytes:
    """One packet of JPEG's standard and extended XMP, as formats without a size limit hold it."""

    def edit(document: minidom.Document) -> None:
        root = document.getElementsByTagNameNS(RDF, "RDF")[0]
        source = _parse_packet(extension).getElementsByTagNameNS(RDF, "RDF")[0]
        for description in (node for node in source.childNodes if isinstance(node, minidom.Element)):
            for ancestor in (source, source.parentNode):
                for name, value in ancestor.attributes.items() if isinstance(ancestor, minidom.Element) else []:
                    if name.startswith("xmlns") and not description.hasAttribute(name):
                        description.setAttribute(name, value)
            root.appendChild(document.importNode(description, deep=True))
        _remove_properties(document, {NOTE: "HasExtendedXMP"})

    return _edit_packet(packet, edit)


def make_extension_stub() -> bytes:
    """A standard packet that only announces an extended one, with a GUID of zeros."""
    description = f'<rdf:Description rdf:about="" xmlns:xmpNote="{NOTE}" xmpNote:HasExtendedXMP="{0:032}"/>'
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF}">{description}</rdf:RDF></x:xmpmeta>'.encode()
    )


def _parse_packet(packet: bytes) -> minidom.Document:
    return minidom.parseString(packet.rstrip(b"\0"))


def _edit_packet(packet: bytes, edit: Callable[[minidom.Document], None]) -> bytes:
    """A malformed packet stays as it is, since no reader takes a value from it."""

    def serialize() -> str:
        return "".join(node.toxml() for node in document.childNodes)

    with suppress(ExpatError, IndexError, RecursionError, ValueError):
        document = _parse_packet(packet)
        original = serialize()
        edit(document)
        if (edited := serialize()) != original:
            return edited.encode()
    return packet


def _find_properties(root: minidom.Document | minidom.Element, names: dict[str, str]) -> Iterator[Property]:
    for element in [*([root] if isinstance(root, minidom.Element) else []), *root.getElementsByTagName("*")]:
        for node in (element, *element.attributes.values()):
            pattern = names.get(node.namespaceURI or "")
            if isinstance(node, Property) and pattern and re.fullmatch(pattern, node.localName or ""):
                yield node


def _get_parent(node: Property) -> minidom.Element | None:
    parent = node.ownerElement if isinstance(node, minidom.Attr) else node.parentNode
    return parent if isinstance(parent, minidom.Element) else None


def _get_unit(node: Property) -> str | None:
    """That of the nearest enclosing structure, as a polygon's vertices share their region's."""
    namespace, structure = node.namespaceURI or "", _get_parent(node)
    while structure is not None:
        for unit in _find_properties(structure, {namespace: UNITS[namespace]}):
            if _get_parent(unit) is structure:
                return "".join(child.nodeValue or "" for child in unit.childNodes).strip()
        structure = _get_parent(structure) if namespace == IPTC else None
    return None


def _set_values(node: Property, convert: Callable[[str], str]) -> None:
    """Of a simple property, or of each member of an array."""
    if isinstance(node, minidom.Attr):
        node.value = convert(node.value)
        return
    for element in (node, *node.getElementsByTagNameNS(RDF, "li")):
        for child in element.childNodes:
            if isinstance(child, minidom.Text) and child.data.strip():
                child.data = convert(child.data)


def _remove_properties(document: minidom.Document, names: dict[str, str]) -> None:
    for node in list(_find_properties(document, names)):
        if (parent := _get_parent(node)) is not None:
            parent.removeAttribute(node.name) if isinstance(node, minidom.Attr) else parent.removeChild(node)
