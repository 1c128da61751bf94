"""Metadata beyond EXIF and ICC: it is kept, stays true, or is removed with a notice."""

import hashlib
import io
import re
import struct
from pathlib import Path
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps, IptcImagePlugin, PngImagePlugin, TiffImagePlugin
from scenes import grey, noisy, photograph, psnr
from test_photo_files import chunk

from reband.io import heif, xmp

IMAGE = noisy(photograph(48, 64))
VIDEO = b"\0\0\0\x18ftypmp42" + bytes(range(256)) * 4 + b"\xff\xd9\xff\xd8 frames"
NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
    "Pano": "http://ns.google.com/photos/1.0/panorama/",
    "GCamera": "http://ns.google.com/photos/1.0/camera/",
    "Container": "http://ns.google.com/photos/1.0/container/",
    "hdrgm": "http://ns.adobe.com/hdr-gain-map/1.0/",
    "rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "Ext": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
}


def make_xmp(attributes="", children=""):
    declarations = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    description = f"<rdf:Description {attributes}>{children}</rdf:Description>"
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {declarations}>{description}</rdf:RDF></x:xmpmeta>'.encode()


def read_xmp_values(packet):
    """Each property's values, by local name."""
    values = {}
    for element in ElementTree.fromstring(packet).iter():
        for name, value in [*element.attrib.items(), (element.tag, element.text)]:
            values.setdefault(name.rpartition("}")[2], []).append(value)
    return values


def encode_jpeg(pixels=IMAGE, segments=(), **options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", **options)
    added = b"".join(struct.pack(">BBH", 255, marker, len(payload) + 2) + payload for marker, payload in segments)
    return buffer.getvalue()[:20] + added + buffer.getvalue()[20:]


@pytest.mark.parametrize("options", [["--strength", 0], [], ["--scale", 2]])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_motion_photo_still_ends_with_its_video(cli, options, progressive):
    packet = make_xmp(f'GCamera:MicroVideo="1" GCamera:MicroVideoOffset="{len(VIDEO)}"')
    Path("a.jpg").write_bytes(encode_jpeg(xmp=packet, progressive=progressive) + VIDEO)
    assert cli("restore", "a.jpg", *options).assert_success().out == "Wrote a_restored.jpg\n"
    assert Path("a_restored.jpg").read_bytes().endswith(b"\xff\xd9" + VIDEO)
    assert Image.open("a_restored.jpg").info["xmp"] == packet
    assert "Skipped" in cli("restore", "a.jpg", *options).assert_success().out


@pytest.mark.parametrize("options", [["--strength", 0], ["--scale", 2]])
def test_the_multi_picture_index_finds_the_second_image(cli, options):
    Image.fromarray(IMAGE).save("a.jpg", "MPO", save_all=True, append_images=[Image.fromarray(grey(24, 32))])
    cli("restore", "a.jpg", *options).assert_success()
    source, result = Image.open("a.jpg"), Image.open("a_restored.jpg")
    assert sum(entry["Size"] for entry in result.mpinfo[0xB002]) == Path("a_restored.jpg").stat().st_size
    source.seek(1)
    result.seek(1)
    np.testing.assert_array_equal(result, source)


def test_an_ultra_hdr_decoder_finds_the_gain_map(cli):
    linear = np.dstack([(IMAGE / 255) ** 2.2 * 4, np.ones((48, 64))]).astype(np.float16)
    Path("a.jpg").write_bytes(imagecodecs.ultrahdr_encode(linear))
    cli("restore", "a.jpg", "--scale", 2).assert_success()
    source, result = (imagecodecs.ultrahdr_decode(Path(path).read_bytes()) for path in ("a.jpg", "a_restored.jpg"))
    assert result.shape[:2] == (96, 128)
    assert result[..., :3].mean(dtype=float) == pytest.approx(source[..., :3].mean(dtype=float), rel=0.1)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "avif"])
def test_an_attachment_that_a_format_cannot_hold_goes_with_its_announcement(cli, suffix):
    packet = make_xmp('hdrgm:Version="1.0" GCamera:MotionPhoto="1" dc:format="kept"', "<Container:Directory/>")
    Path("a.jpg").write_bytes(encode_jpeg(xmp=packet) + VIDEO)
    notice, _ = cli("restore", "a.jpg", "-o", f"b.{suffix}").assert_success().out.splitlines()
    assert notice.startswith("a.jpg: not carried")
    assert read_xmp_values(Image.open(f"b.{suffix}").info["xmp"]).keys() == {"xmpmeta", "RDF", "Description", "format"}


def test_comments_and_vendor_segments_are_kept_and_content_credentials_are_not(cli):
    manifest = b"JP\0\1\0\0\0\1\0\0\0\x10jumbc2pa"
    segments = [(0xFE, "Zoë".encode()), (0xE3, b"thermal"), (0xEB, manifest)]
    Path("a.jpg").write_bytes(encode_jpeg(segments=segments))
    for strength in (0, 1):
        assert (
            "content credentials" in cli("restore", "a.jpg", "--strength", strength, "--overwrite").assert_success().out
        )
        result = Image.open("a_restored.jpg")
        assert (result.info["comment"].decode(), result.app["APP3"], "APP11" in result.app) == (
            "Zoë",
            b"thermal",
            False,
        )
    cli("restore", "a.jpg", "-o", "b.png").assert_success()
    cli("restore", "b.png", "-o", "c.jpg").assert_success()
    assert Image.open("b.png").text["Comment"] == Image.open("c.jpg").info["comment"].decode() == "Zoë"
    assert "comments" in cli("restore", "a.jpg", "-o", "b.webp").assert_success().out


def test_extended_xmp_is_kept_or_merged(cli):
    extension = make_xmp('Pano:FullPanoWidthPixels="64"', f"<dc:source>{'0123456789' * 15_000}</dc:source>")
    guid, prefix = hashlib.md5(extension).hexdigest().upper(), b"http://ns.adobe.com/xmp/extension/\0"
    segments = [
        (0xE1, prefix + guid.encode() + struct.pack(">II", len(extension), start) + extension[start : start + 60_000])
        for start in (60_000, 0, 120_000)
    ]
    Path("a.jpg").write_bytes(encode_jpeg(segments=segments, xmp=make_xmp(f'xmpNote:HasExtendedXMP="{guid}"')))
    for scale in (1, 2):
        cli("restore", "a.jpg", "--scale", scale, "--overwrite").assert_success()
        result = Image.open("a_restored.jpg")
        parts = [payload.removeprefix(prefix) for _, payload in result.applist if payload.startswith(prefix)]
        packet = b"".join(part[40:] for part in parts)
        assert {part[:32].decode() for part in parts} == {hashlib.md5(packet).hexdigest().upper()}
        assert read_xmp_values(result.info["xmp"])["HasExtendedXMP"] == [parts[0][:32].decode()]
        assert read_xmp_values(packet) == read_xmp_values(extension) | {"FullPanoWidthPixels": [str(64 * scale)]}
    cli("restore", "a.jpg", "-o", "b.png").assert_success()
    values = read_xmp_values(Image.open("b.png").info["xmp"])
    assert (len(values["source"][0]), "HasExtendedXMP" in values) == (150_000, False)


def test_xmp_beyond_one_segment_becomes_extended(cli):
    packet = make_xmp(children=f"<dc:source>{'x' * 70_000}</dc:source>")
    Image.fromarray(IMAGE).save("a.webp", xmp=packet)
    cli("restore", "a.webp", "-o", "b.jpg").assert_success()
    cli("restore", "b.jpg", "-o", "c.webp").assert_success()
    assert read_xmp_values(Image.open("c.webp").info["xmp"])["source"] == ["x" * 70_000]


def test_compressed_png_text_and_imagemagicks_profiles_are_read(cli):
    (exif := Image.Exif())[271], texts = "Lenscraft", PngImagePlugin.PngInfo()
    for name, content in {"exif": exif.tobytes(), "xmp": make_xmp('Pano:FullPanoWidthPixels="64"')}.items():
        texts.add_text(f"Raw profile type {name}", f"\n{name}\n{len(content):8}\n{content.hex()}\n", zip=True)
    texts.add_itxt("Comment", "Zoë", "de", "Kommentar", zip=True)
    Image.fromarray(IMAGE).save("a.png", pnginfo=texts)
    assert cli("restore", "a.png", "-o", "b.jpg", "--scale", 2).assert_success().out == "Wrote b.jpg\n"
    result = Image.open("b.jpg")
    assert (result.getexif()[271], result.info["comment"].decode()) == ("Lenscraft", "Zoë")
    assert read_xmp_values(result.info["xmp"])["FullPanoWidthPixels"] == ["128"]


def test_a_comment_after_the_scan_is_kept(cli):
    Path("a.jpg").write_bytes(encode_jpeg()[:-2] + b"\xff\xfe\0\6late\xff\xd9")
    cli("restore", "a.jpg", "--scale", 2).assert_success()
    assert Image.open("a_restored.jpg").info["comment"] == b"late"


def test_pixel_sizes_in_descriptions_follow_the_scale(cli):
    description = '<prop id="spatial-calibration-x" type="float" value="0.65"/>'
    tifffile.imwrite("a.tif", grey(24, 32), description=description, metadata={"PhysicalSizeX": 0.5})
    cli("restore", "a.tif", "--scale", 2).assert_success()
    with tifffile.TiffFile("a_restored.tif") as tiff:
        assert tiff.pages.first.description == description.replace("0.65", "0.325")
        assert tiff.shaped_metadata[0]["PhysicalSizeX"] == 0.25


def test_iptc_moves_between_jpeg_and_tiff(cli):
    records = b"\x1c\2\5\0\5title"
    resources = b"Photoshop 3.0\08BIM\x04\x0a\3abc\0\0\0\1\1\08BIM\x04\x04\0\0" + struct.pack(">I", 10) + records
    Path("a.jpg").write_bytes(encode_jpeg(segments=[(0xED, resources)]))
    cli("restore", "a.jpg", "-o", "b.tif").assert_success()
    cli("restore", "b.tif", "-o", "c.jpg").assert_success()
    assert [IptcImagePlugin.getiptcinfo(Image.open(path)) for path in ("b.tif", "c.jpg")] == [{(2, 5): b"title"}] * 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_sizes_in_pixels_follow_the_scale(cli, suffix):
    children = """<Pano:CroppedAreaLeftPixels>10</Pano:CroppedAreaLeftPixels>
        <rs:AppliedToDimensions stDim:w="64" stDim:h="48" stDim:unit="pixel"/>
        <rs:Area stArea:x="0.5" stArea:unit="normalized"/>
        <rs:Area rdf:parseType="Resource"><stArea:x>20.25</stArea:x><stArea:unit>pixel</stArea:unit></rs:Area>
        <Ext:RegionBoundary Ext:rbUnit="pixel"><Ext:rbVertices><rdf:Seq><rdf:li Ext:rbX="7"/></rdf:Seq>
        </Ext:rbVertices></Ext:RegionBoundary>"""
    packet = make_xmp('Pano:FullPanoWidthPixels="100" Pano:PoseHeadingDegrees="90" tiff:ImageWidth="64"', children)
    exif, tags = Image.Exif(), ExifTags.Base
    exif[ExifTags.IFD.Exif] = {tags.FocalPlaneXResolution: TiffImagePlugin.IFDRational(1000, 3), 37396: (32, 24)}
    Path("a.jpg").write_bytes(encode_jpeg(xmp=packet, exif=exif))
    cli("restore", "a.jpg", "-o", f"b.{suffix}", "--scale", 3).assert_success()
    result = Image.open(f"b.{suffix}")
    expected = {"CroppedAreaLeftPixels": ["30"], "FullPanoWidthPixels": ["300"], "ImageWidth": ["192"], "rbX": ["21"]}
    expected |= {"w": ["192"], "h": ["144"], "x": ["0.5", "60.75"]}
    assert read_xmp_values(result.info["xmp"]) == read_xmp_values(packet) | expected
    assert result.getexif().get_ifd(ExifTags.IFD.Exif) == {tags.FocalPlaneXResolution: 1000, 37396: (96, 72)}


@given(st.binary(max_size=40), st.integers(0, 400))
def test_malformed_xmp_is_left_as_it_is(inserted, offset):
    packet = make_xmp('tiff:Orientation="6"')
    packet = packet[:offset] + inserted + b"\1" + packet[offset:]
    assert xmp.scale_sizes(xmp.reset_orientation(packet), 2, 10, 10) == packet


def test_xmp_does_not_turn_an_upright_avif_again(cli):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(photograph(48, 64)).save("a.avif", exif=exif, xmp=make_xmp('tiff:Orientation="6"'), quality=95)
    cli("restore", "a.avif", "-o", "b.jpg").assert_success()
    assert psnr(ImageOps.exif_transpose(Image.open("b.jpg")), np.rot90(photograph(48, 64), -1)) > 30


def edit_avif(path, edit):
    edit(container := heif.parse_container(Path(path).read_bytes()))
    with Path(path).open("wb") as file:
        heif.write_container(file, container)


def test_the_content_light_level_moves_between_avif_and_png(cli):
    content = imagecodecs.png_encode(IMAGE)
    light_level = chunk(b"cLLI", struct.pack(">II", 10_000_000, 4_000_000))
    Path("a.png").write_bytes(content[:33] + light_level + content[33:])
    for source, target in (("a.png", "b.avif"), ("b.avif", "c.avif"), ("c.avif", "d.png")):
        cli("restore", source, "-o", target, "--scale", 2).assert_success()
    assert b"\0\0\0\x0cclli" + struct.pack(">HH", 1000, 400) in Path("c.avif").read_bytes()
    assert Image.open("c.avif").size == (256, 192)
    assert light_level in Path("d.png").read_bytes()


def test_an_avif_grid_is_one_image_and_a_collection_is_refused(cli):
    def add_tile(container):
        container.items[2] = container.items[1]

    def add_grid(container):
        size = heif.Property(heif.Box(b"ispe", struct.pack(">III", 0, 128, 64)))
        container.items[3] = heif.Item(b"grid", b"\0", False, struct.pack(">4BHH", 0, 0, 0, 1, 128, 64), [size])
        container.primary_id, container.references = 3, [heif.Reference(b"dimg", 3, (1, 2))]

    Image.fromarray(photograph(64, 64)).save("a.avif", quality=95)
    edit_avif("a.avif", add_tile)
    cli("restore", "a.avif").assert_error("2 images")
    edit_avif("a.avif", add_grid)
    cli("restore", "a.avif", "-o", "b.png").assert_success()
    assert psnr(Image.open("b.png"), imagecodecs.avif_decode(Path("a.avif").read_bytes())) > 35


@pytest.mark.parametrize("options", [["--strength", 0], ["--scale", 2]])
def test_an_avif_keeps_its_gain_map_and_video(cli, options):
    def attach(container):
        container.items[2] = heif.Item(b"tmap", b"\0", False, b"tone mapping", container.items[1].properties[:1])
        container.items[3] = heif.Item(b"av01", b"\0", True, container.items[1].data, container.items[1].properties)
        container.references, container.alternatives = [heif.Reference(b"dimg", 2, (1, 3))], [(2, 1)]
        container.other_boxes = [heif.Box(b"mpvd", VIDEO)]

    Image.fromarray(IMAGE).save("a.avif")
    edit_avif("a.avif", attach)
    cli("restore", "a.avif", *options).assert_success()
    content = Path("a_restored.avif").read_bytes()
    source, result = heif.parse_container(Path("a.avif").read_bytes()), heif.parse_container(content)
    ((_, tone_map_id, (base_id, gain_map_id)),) = result.references
    assert (result.alternatives, result.items[gain_map_id]) == ([(tone_map_id, base_id)], source.items[3])
    assert result.items[tone_map_id].get_property(b"ispe")[4:] == struct.pack(
        ">II", *Image.open("a_restored.avif").size
    )
    assert content.endswith(b"mpvd" + VIDEO)
    assert "Skipped" in cli("restore", "a.avif", *options).assert_success().out


def test_pngs_private_chunks_background_and_pixel_size_stay_true(cli):
    Image.fromarray(IMAGE).quantize(16).save(buffer := io.BytesIO(), "PNG")
    content, colour = buffer.getvalue(), Image.open(buffer).getpalette()[6:9]
    added = (
        chunk(b"bKGD", b"\2")
        + chunk(b"sCAL", b"\1" + b"4e-6\0" + b"2e-6")
        + chunk(b"prVt", b"x")
        + chunk(b"prVT", b"y")
    )
    start = content.index(b"IDAT") - 4
    Path("a.png").write_bytes(content[:start] + added + content[start:])
    assert "the prVT chunk" in cli("restore", "a.png", "--scale", 2).assert_success().out
    result = Path("a_restored.png").read_bytes()
    assert chunk(b"bKGD", struct.pack(">3H", *colour)) in result
    assert (chunk(b"prVt", b"x") in result, b"prVT" in result) == (True, False)
    assert list(map(float, re.search(rb"sCAL\x01([\de.-]+)\0([\de.-]{5})", result).groups())) == [2e-6, 1e-6]


def locate_on_ground(path, column, row):
    """The map coordinates of a point that is given as fractions of the image's extent, by the GeoTIFF standard."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        tags = {tag.code: tag.value for tag in page.tags}
    raster = np.array([column * page.imagewidth, row * page.imagelength]) - 0.5 * (tags[34735][-1] == 2)
    if 34264 in tags:
        return (np.reshape(tags[34264], (4, 4)) @ [*raster, 0, 1])[:2]
    return tags[33922][3:5] + (raster - tags[33922][:2]) * tags[33550][:2] * [1, -1]


@pytest.mark.parametrize("raster_type", [1, 2], ids=["area", "point"])
@pytest.mark.parametrize(
    "georeference",
    [
        {33550: (10, 20, 0), 33922: (3, 4, 0, 500_000, 4_000_000, 0)},
        {34264: (8, 6, 0, 500_000, 6, -8, 0, 4_000_000, 0, 0, 0, 0, 0, 0, 0, 1)},
    ],
    ids=["tie point", "matrix"],
)
def test_an_upscaled_geotiff_covers_the_same_ground(cli, georeference, raster_type):
    tags = [(code, 12, len(values), values, True) for code, values in georeference.items()]
    tags.append((34735, 3, 8, (1, 1, 0, 1, 1025, 0, 1, raster_type), True))
    tags.append((42112, 2, 0, '<M><Item name="STATISTICS_STDDEV">9</Item><Item name="UNIT">m</Item></M>', True))
    tifffile.imwrite("a.tif", grey(24, 32), extratags=tags)
    assert cli("restore", "a.tif", "--scale", 3).assert_success().out == "Wrote a_restored.tif\n"
    for corner in np.ndindex(2, 2):
        np.testing.assert_allclose(
            *(locate_on_ground(path, *corner) for path in ("a.tif", "a_restored.tif")), rtol=1e-12
        )
    assert Image.open("a_restored.tif").tag_v2[42112] == '<M><Item name="UNIT">m</Item></M>'


def test_private_tags_are_kept_corrected_or_named(cli):
    text = "[Scan]\r\nPixelWidth=4e-009\r\nHorFieldsize=1.28e-007\r\n[Image]\r\nResolutionX=32\r\n"
    tags = [(34682, 2, 0, text, True), (65000, 10, 2, (-1, 2, 3, 4), True), (318, 5, 2, (3, 10, 1, 3), True)]
    tifffile.imwrite("a.tif", grey(24, 32), description="own words", byteorder=">", extratags=tags)
    assert cli("restore", "a.tif", "-o", "1.tif").assert_success().out == "Wrote 1.tif\n"
    source, result = Image.open("a.tif").tag_v2, Image.open("1.tif").tag_v2
    assert [result[code] for code in (34682, 65000, 318)] == [source[code] for code in (34682, 65000, 318)]
    assert "not carried into the result: TIFF tag 65000\n" in cli("restore", "a.tif", "--scale", 2).assert_success().out
    with tifffile.TiffFile("a_restored.tif") as tiff:
        assert tiff.fei_metadata == {
            "Scan": {"PixelWidth": 2e-9, "HorFieldsize": 1.28e-7},
            "Image": {"ResolutionX": 64},
        }
        assert (65000 in tiff.pages.first.tags, tiff.pages.first.description) == (False, "own words")


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("bigtiff", [False, True])
def test_scanimage_keeps_each_frames_time_stamp_and_its_settings(cli, bigtiff, scale):
    settings = b"SI.hChannels.channelSave = [1;2]\nSI.hStackManager.framesPerSlice = 6\nSI.hRoi.pixelsPerLine = 32\n\0"
    descriptions = [f"frameNumbers = {index}\nframeTimestamps_sec = {index / 30:.4f}" for index in range(12)]
    with tifffile.TiffWriter("a.tif", bigtiff=bigtiff) as writer:
        writer.filehandle.write((struct.pack("<4I", 0x07030301, 4, len(settings), 0) + settings) * bigtiff)
        for index, description in enumerate(descriptions):
            frame = noisy(grey(24, 32), seed=index).astype(np.int16) + 1000 * (index % 2)
            writer.write(frame, description=description.ljust(80, "\0"), software=settings, metadata=None)
    cli("restore", "a.tif", "--scale", scale).assert_success()
    result = Image.open("a_restored.tif")
    assert [result.seek(index) or result.tag_v2[270] for index in range(result.n_frames)] == descriptions
    with tifffile.TiffFile("a_restored.tif") as tiff:
        assert tiff.asarray().mean(axis=(-2, -1)).ravel() // 1000 == pytest.approx([0, 1] * 6)
        if bigtiff:
            assert tiff.series[0].shape == (6, 2, 24 * scale, 32 * scale)
            assert tiff.scanimage_metadata["FrameData"]["SI.hRoi.pixelsPerLine"] == 32 * scale
