"""Files that other programs wrote, from the folder that REBAND_DATA names."""

import re
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.transform import downscale_local_mean


def read_xmp_properties(packet):
    """All but the image's size, which follows the scale."""
    elements = ElementTree.fromstring(packet.rstrip(b"\0")).iter() if packet else []
    properties = [pair for element in elements for pair in [(element.tag, element.text), *element.attrib.items()]]
    return [(name, value) for name, value in properties if not re.search("(Dimension|ImageWidth|ImageLength)$", name)]


def described(path):
    """What must not change, and the pixels as (Y, X, rest) on a scale of 0 to 1."""
    if path.suffix.startswith(".tif"):
        with tifffile.TiffFile(path) as tiff:
            series, page = tiff.series[0], tiff.pages.first
            pixels, axes = series.asarray(), series.axes
            if page.colormap is not None:
                pixels, axes = (page.colormap.T[pixels] >> 8).astype(np.uint8), axes + "S"
            pixels = pixels * np.uint8(255) if pixels.dtype == bool else pixels
            kind = [axes, tiff.is_ome, len(series.levels), page.iccprofile, page.extrasamples]
            kind += [
                page.photometric == 5,
                read_xmp_properties(page.tags.valueof("XMP")),
                "ExifTag" in page.tags,
                len(tiff.pages),
                tiff.is_ome or page.resolution,
            ]
        pixels = np.moveaxis(pixels, [axes.index("Y"), axes.index("X")], [0, 1])
    else:
        with Image.open(path) as image:
            pixels = imagecodecs.png_decode(path.read_bytes()) if image.format == "PNG" else np.asarray(image)
            names = ("icc_profile", "gamma", "chromaticity", "dpi", "Title")
            kind = [image.format, image.mode == "CMYK", dict(image.getexif()), *map(image.info.get, names)]
            kind.append(read_xmp_properties(image.info.get("xmp")))
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    peak = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    return [pixels.dtype, pixels.shape[2], *kind], pixels / peak


@pytest.mark.parametrize("scale", [1, 2])
def test_every_file_comes_back_with_its_kind_intact(cli, data_directory, tmp_path, scale):
    directory = data_directory / "formats"
    cli("restore", directory, "-o", "out", "--scale", scale).assert_success()
    sources = sorted(directory.glob("*/*"))
    assert len(sources) > 100
    for source in sources:
        kind, pixels = described(source)
        result_kind, result = described(tmp_path / "out" / source.relative_to(directory))
        assert result_kind == kind, source.name
        difference = downscale_local_mean(result, (scale, scale, 1)) - pixels
        if pixels.shape[2] in (2, 4) and source.suffix in (".png", ".webp"):
            difference[..., :-1] *= pixels[..., -1:]  # what is hidden may change
        # In blocks: this is about scrambled or inverted pixels, not about what a model makes of a test pattern.
        assert np.abs(downscale_local_mean(difference, (2, 2, 1))).mean() < 0.12 * max(1, np.ptp(pixels)), source.name
