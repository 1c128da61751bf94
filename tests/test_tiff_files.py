"""TIFF: pixels are read back with libtiff (through imagecodecs or Pillow), descriptions with tifffile."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image
from scenes import grey, noisy, photograph, psnr

import reband


def stack(*planes, dtype="uint16"):
    return noisy(np.broadcast_to(grey(24, 32), (*planes, 24, 32))).astype(dtype)


def pages(path):
    return imagecodecs.tiff_decode(Path(path).read_bytes(), index=None)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", {"compression": "packbits"}),
        ("uint16", {"byteorder": ">", "compression": "lzw", "predictor": True}),
        ("int16", {"bigtiff": True}),
        ("uint32", {"tile": (16, 16)}),
        ("float32", {"compression": "zlib", "predictor": True}),
        ("float64", {"photometric": "miniswhite"}),
    ],
)
def test_type_and_layout_come_back(cli, dtype, options):
    pixels = stack(dtype=dtype)
    tifffile.imwrite("a.tif", pixels, **options)
    cli("restore", "a.tif", "--scale", 2).assert_success()
    assert pages("a_restored.tif").dtype == dtype
    assert (pages("a_restored.tif") == reband.restore(pixels, 2)).all()
    with tifffile.TiffFile("a.tif") as before, tifffile.TiffFile("a_restored.tif") as after:
        assert before.is_bigtiff == after.is_bigtiff
        for name in ("compression", "predictor", "tile", "photometric"):
            assert getattr(before.pages.first, name) == getattr(after.pages.first, name)


def test_ome_keeps_names_and_true_calibration(cli):
    pixels = stack(2, 2, 3) * np.uint16([1, 20, 200])[:, None, None]
    names = ["DAPI", "GFP <µ>", "Cy5 & more"]
    sizes = {"PhysicalSizeX": 0.2, "PhysicalSizeY": 0.3, "PhysicalSizeZ": 1.5, "TimeIncrement": 2.0}
    tifffile.imwrite("a.ome.tif", pixels, metadata={"axes": "TZCYX", "Channel": {"Name": names}, **sizes})
    cli("restore", "a.ome.tif", "--scale", 2).assert_success()
    assert (pages("a_restored.ome.tif").reshape(2, 2, 3, 48, 64) == reband.restore(pixels, 2, axes="TZCYX")).all()
    with tifffile.TiffFile("a_restored.ome.tif") as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes, tiff.series[0].shape) == (
            "ome",
            "TZCYX",
            (2, 2, 3, 48, 64),
        )
        described = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [channel["Name"] for channel in described["Channel"]] == names
    assert [described[name] for name in sizes] == [0.1, 0.15, 1.5, 2.0]


def test_every_series_and_pyramid_level_is_restored(cli):
    first, second = stack(2), noisy(photograph(16, 20))
    with tifffile.TiffWriter("a.ome.tif") as writer:
        writer.write(first, subifds=1, metadata={"axes": "CYX"})
        writer.write(first[:, ::2, ::2], subfiletype=1)
        writer.write(second, photometric="rgb")
    cli("restore", "a.ome.tif", "--scale", 2, "--dtype", "float32").assert_success()
    with tifffile.TiffFile("a_restored.ome.tif") as tiff:
        shapes = [[level.shape for level in series.levels] for series in tiff.series]
        assert shapes == [[(2, 48, 64), (2, 24, 32)], [(32, 40, 3)]]
        assert 'Type="float"' in tiff.ome_metadata
        assert (tiff.series[1].asarray() == reband.restore(second, 2, dtype="float32")).all()


def test_imagej_keeps_labels_tables_and_true_calibration(cli):
    pixels, table = stack(3, 2), np.arange(256, dtype=np.uint8) * np.uint8([[0], [1], [0]])
    described = {"axes": "ZCYX", "spacing": 0.7, "unit": "um", "mode": "composite", "finterval": 0.5}
    described |= {"Labels": [f"µ{index}" for index in range(6)], "LUTs": [table, table], "Info": "notes"}
    tifffile.imwrite("a.tif", pixels, imagej=True, resolution=(5, 4), metadata=described)
    cli("restore", "a.tif", "--scale", 2).assert_success()
    assert (pages("a_restored.tif").reshape(3, 2, 48, 64) == reband.restore(pixels, 2, axes="ZCYX")).all()
    with tifffile.TiffFile("a_restored.tif") as tiff:
        assert (tiff.series[0].axes, tiff.pages.first.resolution) == (described.pop("axes"), (10, 8))
        np.testing.assert_equal({name: tiff.imagej_metadata[name] for name in described}, described)


def test_intensities_under_a_display_table_are_not_expanded(cli):
    table = np.arange(256, dtype=np.uint16) * np.uint16([[0], [256], [0]])
    tifffile.imwrite("a.tif", stack(dtype="uint8"), imagej=True, colormap=table)
    cli("restore", "a.tif").assert_success()
    with Image.open("a_restored.tif") as result:
        assert result.getpalette()[-3:] == [0, 255, 0]
        assert (np.asarray(result) == reband.restore(stack(dtype="uint8"))).all()


@pytest.mark.parametrize(("dpi", "expected"), [(600, 600), (100_000, 200_000)])
def test_a_print_size_stays_and_a_microscopes_pixel_shrinks(cli, dpi, expected):
    Image.fromarray(grey(24, 32)).save("a.tif", dpi=(dpi, dpi))
    cli("restore", "a.tif", "--scale", 2).assert_success()
    with Image.open("a_restored.tif") as result:
        assert result.info["dpi"] == (expected, expected)


def test_three_slices_are_not_rgb(cli):
    pixels = noisy(photograph(24, 32)).transpose(2, 0, 1)
    slices = [Image.fromarray(plane) for plane in pixels]
    slices[0].save("pages.tif", save_all=True, append_images=slices[1:])
    tifffile.imwrite("labelled.tif", pixels, photometric="rgb", planarconfig="separate", metadata=None)
    cli("restore", "pages.tif").assert_success()
    cli("restore", "labelled.tif", "--axes", "zyx").assert_success()
    cli("restore", "labelled.tif", "-o", "rgb.tif").assert_success()
    assert (pages("pages_restored.tif") == reband.restore(pixels, axes="ZYX")).all()
    assert (pages("labelled_restored.tif") == reband.restore(pixels, axes="ZYX")).all()
    assert (pages("rgb.tif") == reband.restore(pixels, axes="SYX")).all()
    cli("restore", "pages.tif", "-o", "b.tif", "--axes", "TZYX").assert_error("TZYX", "(3, 24, 32)")


def test_tifffiles_own_description_survives(cli):
    tifffile.imwrite("a.tif", stack(2, 5), metadata={"axes": "CTYX", "objective": "63x"})
    cli("restore", "a.tif", "--scale", 2).assert_success()
    with tifffile.TiffFile("a_restored.tif") as tiff:
        assert tiff.shaped_metadata == ({"shape": [2, 5, 48, 64], "axes": "CTYX", "objective": "63x"},)


def test_premultiplied_alpha_has_no_dark_fringe(cli):
    alpha = np.broadcast_to(np.linspace(-255, 510, 48).clip(0, 255)[:, None], (24, 48, 1))
    pixels = np.dstack([alpha / 255 * [200, 100, 50], alpha]).round().astype(np.uint8)
    tifffile.imwrite("a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    cli("restore", "a.tif", "--scale", 2).assert_success()
    result = tifffile.imread("a_restored.tif")
    assert np.abs(result[..., :3] - result[..., 3:] / 255 * [200, 100, 50]).max() < 6


def test_exif_survives_in_bigtiff(cli):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.LensModel: "50 mm f/2"}
    Image.fromarray(grey(24, 32)).save("a.tif", big_tiff=True, exif=exif.tobytes())
    cli("restore", "a.tif").assert_success()
    with Image.open("a_restored.tif") as result:
        assert result.getexif().get_ifd(ExifTags.IFD.Exif) == {ExifTags.Base.LensModel: "50 mm f/2"}


def test_jpeg_compressed_tiff_comes_back_losslessly_compressed(cli):
    tifffile.imwrite("a.tif", photograph(), compression="jpeg", photometric="rgb")
    cli("restore", "a.tif").assert_success()
    assert (pages("a_restored.tif") == reband.restore(tifffile.imread("a.tif"))).all()


def test_white_is_zero_is_inverted_for_other_formats(cli):
    tifffile.imwrite("a.tif", grey(), photometric="miniswhite")
    cli("restore", "a.tif", "-o", "b.png").assert_success()
    assert psnr(imagecodecs.imread("b.png"), 255 - grey()) > 35


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}, {"compression": "zlib", "metadata": None}])
@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_a_truncated_stack_is_refused_rather_than_shortened(cli, options, share):
    tifffile.imwrite("a.tif", stack(10), **options)
    whole = Path("a.tif").read_bytes()
    Path("a.tif").write_bytes(whole[: int(len(whole) * share)])
    cli("restore", "a.tif").assert_error("a.tif", "damaged")


def test_float32_keeps_fractions_of_a_count(cli):
    Image.fromarray(noisy(grey()) // 40).save("a.png")
    cli("restore", "a.png", "--dtype", "float32").assert_success()
    result = pages("a_restored.tif")
    assert result.dtype == np.float32
    assert len(np.unique(result)) > 1000
    assert result.mean() == pytest.approx((noisy(grey()) // 40).mean(), rel=0.01)


def test_the_residual_is_what_was_removed(cli):
    pixels = stack(2, 2)
    tifffile.imwrite("a.tif", pixels, imagej=True)
    cli("restore", "a.tif", "-o", "b.tif", "--residual").assert_success()
    assert (pages("b.tif") + pages("b_residual.tif") == pages("a.tif")).all()
    Image.fromarray(noisy(photograph())).save("c.png")
    cli("restore", "c.png", "--residual", "--scale", 2).assert_success()
    added = noisy(photograph()) - photograph().astype(float)
    assert np.corrcoef(pages("c_restored_residual.png.tif").ravel(), added.ravel())[0, 1] > 0.85


@pytest.mark.parametrize(
    ("pixels", "options", "target", "cause"),
    [
        (stack(5, dtype="uint8"), {}, "b.jpg", "stack"),
        (stack(), {}, "b.jpg", "uint16"),
        (stack(dtype="float32"), {}, "b.png", "float32"),
        (np.zeros((8, 8, 4), np.uint8), {"photometric": "rgb"}, "b.jpg", "transparency"),
        (np.zeros((8, 8, 4), np.uint8), {"photometric": "separated"}, "b.png", "CMYK"),
        (np.zeros((1, 8200), np.uint8), {}, "b.webp", "16400 px"),
        (np.zeros((1, 33000), np.uint8), {}, "b.jpg", "66000 px"),
        (np.zeros((8, 8, 3), np.uint8), {"photometric": "cielab"}, "b.tif", "CIELAB"),
        (stack(), {}, "a.tif/b.tif", "cannot write"),
    ],
)
def test_what_cannot_be_written_is_refused_before_computing(cli, monkeypatch, pixels, options, target, cause):
    monkeypatch.delattr("reband.batch.task.restore_image")
    tifffile.imwrite("a.tif", pixels, **options)
    cli("restore", "a.tif", "-o", target, "--scale", 2).assert_error(cause)
    assert list(Path().iterdir()) == [Path("a.tif")]


def test_pages_keep_their_order_and_their_own_tags(cli):
    sizes, turns = [(24, 32), (16, 20), (24, 32), (24, 32)], [1, 3, 6, 8]
    with tifffile.TiffWriter("a.tif") as writer:
        for size, turn in zip(sizes, turns, strict=True):
            tags = [(274, 3, 1, turn, False)]
            writer.write(grey(*size), metadata=None, resolution=(300, 300), description=f"page {turn}", extratags=tags)
    cli("restore", "a.tif", "--scale", 2).assert_success()
    with tifffile.TiffFile("a_restored.tif") as tiff:
        found = [(page.shape, page.tags[274].value, page.description, page.resolution) for page in tiff.pages]
    assert found == [
        ((2 * y, 2 * x), turn, f"page {turn}", (300, 300)) for (y, x), turn in zip(sizes, turns, strict=True)
    ]


def test_a_series_written_frame_by_frame_is_one_stack(cli):
    frames = stack(3) * np.uint16([1, 3, 1])[:, None, None]
    for frame in frames:
        tifffile.imwrite("a.tif", frame, append=True, resolution=(500, 500), resolutionunit="centimeter")
    cli("restore", "a.tif", "--scale", 2, "--axes", "TYX").assert_success()
    assert (pages("a_restored.tif") == reband.restore(frames, 2, axes="TYX")).all()
    with tifffile.TiffFile("a_restored.tif") as tiff:
        assert (len(tiff.series), tiff.pages[2].resolution) == (3, (1000, 1000))


@pytest.mark.parametrize("flavour", [{"ome": True}, {"imagej": True}, {}])
def test_pages_that_the_description_leaves_out_are_kept(cli, flavour):
    tifffile.imwrite("a.tif", stack(2), **flavour)
    tifffile.imwrite("a.tif", photograph(10, 12), append="force", metadata=None, ome=False)
    cli("restore", "a.tif").assert_success()
    with tifffile.TiffFile("a_restored.tif") as tiff:
        assert [page.shape for page in tiff.pages] == [(24, 32), (24, 32), (10, 12, 3)]


def test_an_array_saved_with_its_channels_last_is_understood_as_in_python(cli):
    for channels in (2, 5):
        tifffile.imwrite(f"{channels}.tif", np.moveaxis(stack(channels), 0, -1))
    cli("restore", "2.tif", "--scale", 2).assert_success()
    assert (tifffile.imread("2_restored.tif") == reband.restore(tifffile.imread("2.tif"), 2)).all()
    cli("restore", "5.tif").assert_error("give axes")
    cli("restore", "5.tif", "--scale", 2, "--axes", "YXC").assert_success()
    assert tifffile.imread("5_restored.tif").shape == (48, 64, 5)


def test_axes_cannot_turn_a_photograph_into_a_stack(cli):
    Image.fromarray(photograph(24, 32)).save("a.png")
    cli("restore", "a.png", "--axes", "ZYX", "--scale", 2).assert_error("YXS")


def test_imagej_files_with_unusual_content(cli):
    tifffile.imwrite("rgb.tif", photograph(24, 32), imagej=True, metadata={"unit": "um"})
    cli("restore", "rgb.tif", "--dtype", "float32", "--residual").assert_success()
    assert (pages("rgb_restored.tif") == reband.restore(photograph(24, 32), dtype="float32")).all()
    description = "ImageJ=1.54\nimages=6\nchannels=2\nslices=3\norder=zct\nunit=µm\n".encode()
    tifffile.imwrite("zc.tif", stack(2, 3), description=description, metadata=None, photometric="minisblack")
    cli("restore", "zc.tif").assert_success()
    with tifffile.TiffFile("zc_restored.tif") as tiff:
        assert (tiff.series[0].axes, tiff.imagej_metadata["unit"]) == ("ZCYX", r"\u00B5m")
        assert (tiff.asarray() == reband.restore(stack(2, 3), axes="CZYX").swapaxes(0, 1)).all()
    tifffile.imwrite("stale.tif", stack(), description=description, metadata=None)
    cli("restore", "stale.tif").assert_success()


def test_an_indexed_palette_in_an_imagej_file_is_expanded(cli):
    table = np.zeros((3, 256), np.uint16)
    table[:, :3] = np.eye(3) * 65535
    tifffile.imwrite("a.tif", grey(24, 32) % 3, imagej=True, colormap=table)
    cli("restore", "a.tif", "--strength", 0).assert_success()
    assert (pages("a_restored.tif") == np.eye(3)[grey(24, 32) % 3] * 255).all()


def test_a_cut_jpeg_compressed_tiff_is_refused(cli):
    tifffile.imwrite("a.tif", noisy(photograph()), compression="jpeg")
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:-500])
    cli("restore", "a.tif").assert_error("truncated")


def test_iptc_keeps_its_bytes_in_a_big_endian_file(cli):
    tifffile.imwrite("a.tif", grey(24, 32), byteorder=">", extratags=[(33723, 4, 3, b"\x1c\2\5\0\7hello!!", True)])
    cli("restore", "a.tif").assert_success()
    assert b"\x1c\2\5\0\7hello!!" in Path("a_restored.tif").read_bytes()


def test_a_calibrated_tiff_with_a_thumbnail_becomes_a_true_png(cli):
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(grey(24, 32), resolution=(50800, 50800), metadata=None)
        writer.write(grey(6, 8), subfiletype=1, metadata=None)
    cli("restore", "a.tif", "-o", "b.png", "--scale", 2).assert_success()
    with Image.open("b.png") as result:
        assert (result.size, result.info["dpi"]) == ((64, 48), pytest.approx((101600, 101600)))
