"""OME-TIFF and ImageJ files whose descriptions and pages differ: renamed, stopped early, or parts of a set."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scenes import grey, noisy

from reband.io.ome import _split_into_blocks

PLANES = list(product(range(3), range(2)))  # (T, C)


def make_plane(time, channel):
    return noisy(grey(24, 32) // 4, 5, seed=time).astype(np.uint16) + 100 * time + 1000 * channel


def identify_planes(pixels):
    return [(mean % 1000 // 100, mean // 1000) for mean in pixels.mean(axis=(-2, -1)).ravel().astype(int).tolist()]


def make_xml(files, root_attributes="", extra=""):
    """`files` has the (T, C) planes of each file, by name."""
    data = "".join(
        f'<TiffData FirstT="{time}" FirstC="{channel}" IFD="{page}" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{number}</UUID></TiffData>'
        for number, (name, planes) in enumerate(files.items())
        for page, (time, channel) in enumerate(planes)
    )
    data += "".join(f'<Plane TheT="{time}" TheC="{channel}" TheZ="0" DeltaT="{time}.5"/>' for time, channel in PLANES)
    return (
        f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" {root_attributes}><Image ID="Image:0">'
        '<Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" SizeX="32" SizeY="24" SizeC="2" SizeZ="1" '
        'SizeT="3" PhysicalSizeX="0.5"><Channel ID="Channel:0:0" Name="DAPI"/><Channel ID="Channel:0:1" Name="GFP"/>'
        f"{data}</Pixels></Image>{extra}</OME>"
    )


def write_planes(path, planes, description):
    Path(path).parent.mkdir(exist_ok=True)
    with tifffile.TiffWriter(path, ome=False) as writer:
        for index, plane in enumerate(planes):
            tags = [(51123, 2, 0, f'{{"Index": {index}}}', True)]
            writer.write(make_plane(*plane), description=None if index else description, metadata=None, extratags=tags)


def write_set(files, style):
    for number, (name, planes) in enumerate(files.items()):
        xml = make_xml(files, f'UUID="urn:uuid:{number}"' * (style != "no root UUID"))
        if style == "companion" or (style == "master" and number):
            metadata_file = "set.companion.ome" if style == "companion" else next(iter(files))
            xml = f'<OME UUID="urn:uuid:{number}"><BinaryOnly MetadataFile="{metadata_file}" UUID="urn:uuid:0"/></OME>'
        write_planes(f"in/{name}", planes, xml)
    Path("in/set.companion.ome").write_text(make_xml(files), "utf-16")


def read_pixels_elements(tiff):
    images = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
    return [image["Pixels"] for image in (images if isinstance(images, list) else [images])]


def test_a_renamed_file_without_a_root_uuid_keeps_its_axes_and_page_tags(cli):
    write_planes("renamed.ome.tif", PLANES, make_xml({"run.ome.tif": PLANES}))
    assert cli("restore", "renamed.ome.tif").assert_success().out == "Wrote renamed_restored.ome.tif\n"
    with tifffile.TiffFile("renamed_restored.ome.tif") as tiff:
        assert [page.tags[51123].value for page in tiff.pages] == [{"Index": index} for index in range(6)]
        assert (tiff.series[0].axes, identify_planes(tiff.asarray())) == ("TCYX", PLANES)


@pytest.mark.parametrize(("count", "shapes"), [(4, [(2, 2, 24, 32)]), (5, [(2, 2, 24, 32), (24, 32)])])
@pytest.mark.parametrize("listed_count", [5, 6])
def test_an_acquisition_that_stopped_early_gives_the_acquired_planes(cli, count, shapes, listed_count):
    write_planes("a.ome.tif", PLANES[:count], make_xml({"a.ome.tif": PLANES[:listed_count]}))
    assert f"{count} of 6 planes" in cli("restore", "a.ome.tif").assert_success().out
    with tifffile.TiffFile("a_restored.ome.tif") as tiff:
        assert [series.shape for series in tiff.series] == shapes
        assert [plane for series in tiff.series for plane in identify_planes(series.asarray())] == PLANES[:count]
        assert len(read_pixels_elements(tiff)[0]["Plane"]) == 4


def test_a_link_to_a_page_that_was_never_written_is_no_damage(cli):
    write_planes("a.ome.tif", PLANES[:4], make_xml({"a.ome.tif": PLANES}))
    with tifffile.TiffFile("a.ome.tif", mode="r+") as tiff:
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        tiff.filehandle.write(tiff.filehandle.size.to_bytes(4, "little"))
    assert "4 of 6 planes" in cli("restore", "a.ome.tif").assert_success().out


@pytest.mark.parametrize("style", ["full", "no root UUID", "master", "companion"])
@pytest.mark.parametrize("parts", [[PLANES[::2], PLANES[1::2]], [PLANES[2::-1], PLANES[3:]]], ids=["channels", "sizes"])
@pytest.mark.parametrize(("options", "path"), [([], "in/1_restored.ome.tif"), (["-o", "out"], "out/1.ome.tif")])
def test_a_whole_set_stays_linked(cli, style, parts, options, path):
    write_set({f"{number}.ome.tif": planes for number, planes in enumerate(parts)}, style)
    assert "OME set" not in cli("restore", "in", "--scale", 2, *options).assert_success().out
    with tifffile.TiffFile(path) as tiff:
        assert (tiff.series[0].shape, identify_planes(tiff.asarray())) == ((3, 2, 48, 64), PLANES)
        assert read_pixels_elements(tiff)[0]["PhysicalSizeX"] == 0.25


@pytest.mark.parametrize("style", ["full", "master"])
def test_one_file_of_a_set_describes_its_own_planes(cli, style):
    write_set({"0.ome.tif": PLANES[::2], "1.ome.tif": PLANES[1::2]}, style)
    assert "3 of 6 planes" in cli("restore", "in/1.ome.tif", "-o", "out").assert_success().out
    with tifffile.TiffFile("out/1.ome.tif") as tiff:
        assert (tiff.series[0].axes, identify_planes(tiff.asarray())) == ("TYX", PLANES[1::2])
        (pixels,) = read_pixels_elements(tiff)
    assert (pixels["Channel"]["Name"], [plane["DeltaT"] for plane in pixels["Plane"]]) == ("GFP", [0.5, 1.5, 2.5])


def test_a_renamed_part_without_a_uuid_is_ambiguous(cli):
    write_planes("b.ome.tif", PLANES[:2], make_xml({"0.ome.tif": PLANES[:2], "1.ome.tif": PLANES[2:]}))
    cli("restore", "b.ome.tif").assert_error("renamed", "0.ome.tif")


def test_regions_follow_the_scale(cli):
    regions = '<ROI ID="ROI:0"><Union><Polygon Points="1,2 3.5,4"/><Rectangle X="5" Width="6"/></Union></ROI>'
    regions += '<ROI ID="ROI:1"><Union><Mask X="0" Width="8"/></Union></ROI>'
    write_planes("a.ome.tif", PLANES, make_xml({"a.ome.tif": PLANES}, extra=regions))
    assert "mask regions" in cli("restore", "a.ome.tif", "--scale", 2).assert_success().out
    shapes = tifffile.xml2dict(tifffile.tiffcomment("a_restored.ome.tif"), sep=None)["OME"]["ROI"]["Union"]
    assert shapes == {"Polygon": {"Points": "2,4 7,8"}, "Rectangle": {"X": 10, "Width": 12}}


@given(st.sets(st.tuples(*[st.integers(0, 2)] * 3)))
def test_blocks_hold_each_plane_once(planes):
    assert sorted(plane for block in _split_into_blocks(sorted(planes)) for plane in product(*block)) == sorted(planes)


@pytest.mark.parametrize(("count", "shape"), [(4, (2, 2, 24, 32)), (5, (5, 24, 32)), (1, (24, 32))])
def test_an_imagej_stack_that_stopped_early_gets_true_counts(cli, count, shape):
    write_planes("a.tif", PLANES[:count], "ImageJ=1.54\nimages=6\nchannels=2\nframes=3\nunit=um\n")
    assert f"{count} of 6 planes" in cli("restore", "a.tif").assert_success().out
    with tifffile.TiffFile("a_restored.tif") as tiff:
        assert (tiff.series[0].shape, identify_planes(tiff.asarray())) == (shape, PLANES[:count])
        assert (tiff.imagej_metadata["images"], tiff.imagej_metadata["unit"]) == (count, "um")
