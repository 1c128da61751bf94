"""What the TIFF reader leaves for the writer. It is apart from both, so that other formats need no tifffile."""

from dataclasses import dataclass, replace
from typing import Any

from reband.image.metadata import Metadata
from reband.io import exif


@dataclass(frozen=True)
class OmeDescription:
    xml: str  # of exactly the planes that this file holds
    plane_count: int
    declared_count: int
    set_xml: str | None = None  # of a multi-file set, all of whose files lie beside this one
    file_id: str = ""  # this file's UUID in that set
    page_count: int = 0
    file_count: int = 1

    def describe_missing_planes(self, is_set_written: bool) -> str:
        """Why the result has fewer planes than the description declares, if it has."""
        counts = f"{self.plane_count:,} of {self.declared_count:,} planes"
        if self.plane_count == self.declared_count or (self.set_xml and is_set_written):
            return ""
        if self.file_count > 1:
            advice = "; restore its whole directory into a new one to keep the set linked" * bool(self.set_xml)
            return f"it is one of {self.file_count} files of an OME set, and the result holds its {counts}{advice}"
        return f"it holds {counts} that its OME description declares"


@dataclass(frozen=True)
class TiffLayout:
    """How an image lay in its TIFF file, beyond what other formats can say."""

    options: dict[str, Any]  # for TiffWriter.write
    tags: exif.Directory
    big: bool = False
    imagej: dict[str, Any] | None = None
    ome: OmeDescription | None = None
    shaped: dict[str, Any] | None = None  # tifffile's own description
    levels: int = 0  # how many of the following images are this one's pyramid, in sub-directories
    page_ndim: int = 2
    sample_kind: str = "u"  # of NumPy's type
    later_page_tags: list[exif.Directory] | None = None  # of each page after the first, if any has its own
    header: bytes = b""  # ScanImage's settings, which follow the file's header


def detach_from_file(metadata: Metadata, is_only_series: bool) -> Metadata:
    """For an image that will be written without its file's pyramid levels and other series."""
    if (layout := metadata.get_container(TiffLayout)) is None:
        return metadata
    description = replace(layout.ome, set_xml=None) if layout.ome and is_only_series else None
    omitted = metadata.omitted + ("the OME description of all series",) * (layout.ome is not None and not description)
    return replace(metadata, container=replace(layout, levels=0, ome=description), omitted=omitted)
