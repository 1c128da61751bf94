"""What a file says besides its pixels."""

from dataclasses import dataclass
from typing import TypeVar

CONTENT_CREDENTIALS = "content credentials"  # C2PA signs the file's bytes, so even a stamped copy loses them

ContainerType = TypeVar("ContainerType")


@dataclass(frozen=True)
class Metadata:
    """The fields are shared between formats, except for those named after one."""

    icc: bytes | None = None
    exif: bytes | None = None  # a TIFF structure, without JPEG's "Exif" prefix
    xmp: bytes | None = None
    extended_xmp: bytes | None = None  # the second packet of a JPEG
    iptc: bytes | None = None  # IIM records
    comments: tuple[bytes, ...] = ()
    dpi: tuple[float, float] | None = None
    calibrated: bool = False  # the resolution is a physical pixel size, not a print size
    lossy: bool = False
    max_value: int | None = None  # of samples that are packed into fewer bits than their type has
    no_data_values: tuple[float, ...] = ()
    mosaic_period: tuple[int, int] | None = None  # of a declared colour filter array, along Y and X
    colour_codes: bytes | None = None  # primaries and transfer (ITU-T H.273), where they are not sRGB's
    light_level: tuple[int, int] | None = None  # the content's maximum and frame average, in cd/m2
    omitted: tuple[str, ...] = ()  # what the file held, and no result will
    warning: str = ""  # about the file, for its user
    png_chunks: dict[bytes, list[bytes]] | None = None
    webp_chunks: tuple[tuple[bytes, bytes], ...] = ()  # private ones
    avif_bits: int | None = None
    container: object = None  # what only the file's own format can hold, as its reader left it
    is_reduced_copy: bool = False  # a thumbnail, or a level of a pyramid
    is_imagej: bool = False
    white_is_zero: bool = False
    shape: tuple[int, ...] | None = None  # of the pixels that it describes, where a caller can replace them
    pieces: "list[Metadata] | None" = None  # one for each entry of the first axis, where each had its own

    def get_container(self, container_type: type[ContainerType]) -> ContainerType | None:
        return self.container if isinstance(self.container, container_type) else None
