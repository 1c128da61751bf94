"""PNG, JPEG, WebP and AVIF, read back with Pillow or imagecodecs rather than libvips."""

import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import pyvips
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin
from scenes import grey, noisy, photograph, psnr

import reband

SUFFIXES = ["png", "jpg", "tif", "webp", "avif"]
ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><title>Zoë &amp; Jo</title></x:xmpmeta>'.encode()
Tag, IFD = ExifTags.Base, ExifTags.IFD


def camera_exif(orientation=1):
    exif = Image.Exif()
    exif[Tag.Make], exif[Tag.Orientation] = "Lenscraft", orientation
    exif[IFD.Exif] = {Tag.ISOSpeedRatings: 6400, Tag.ExifImageWidth: 64, Tag.ExifImageHeight: 48}
    exif[IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N", ExifTags.GPS.GPSLatitude: (46.0, 31.0, 7.5)}
    return exif.tobytes()


def save(path, pixels, **options):
    if path.endswith(".png") and "xmp" in options:
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", options["xmp"].decode())
    if path.endswith(".tif") and "xmp" in options:
        tags = Image.Exif()
        tags.load(options["exif"])
        tags[Tag.XMLPacket] = options["xmp"]
        options["exif"] = tags.tobytes()
    Image.fromarray(pixels).save(path, **options)


def load(path):
    return Image.open(io.BytesIO(Path(path).read_bytes()))


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


@pytest.mark.parametrize("target", SUFFIXES)
@pytest.mark.parametrize("source", SUFFIXES)
def test_metadata_survives_from_any_format_to_any_other(cli, source, target):
    save(f"a.{source}", photograph(48, 64), icc_profile=ICC, exif=camera_exif(), xmp=XMP, dpi=(300, 300))
    cli("restore", f"a.{source}", "-o", f"b.{target}", "--scale", 2).assert_success()
    result = load(f"b.{target}")
    exif = result.getexif()
    details = exif.get_ifd(IFD.Exif)
    assert (result.size, result.mode) == ((128, 96), "RGB")
    assert (result.info["icc_profile"], result.info["xmp"]) == (ICC, XMP)
    assert (exif[Tag.Make], details[Tag.ISOSpeedRatings]) == ("Lenscraft", 6400)
    assert (details[Tag.ExifImageWidth], details[Tag.ExifImageHeight]) == (128, 96)
    assert exif.get_ifd(IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] == (46, 31, 7.5)
    if {source, target} <= {"png", "jpg", "tif"}:
        assert result.info["dpi"] == pytest.approx((300, 300), abs=0.01)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_metadata_is_invented(cli, suffix):
    save(f"a.{suffix}", photograph(48, 64))
    cli("restore", f"a.{suffix}").assert_success()
    info = dict(load(f"a_restored.{suffix}").info)
    assert info.pop("resolution", (1, 1)) == (1, 1)  # TIFF requires one; without a unit, this says nothing
    assert info.keys() <= load(f"a.{suffix}").info.keys() | {"dpi"} - {suffix == "png" and "dpi"}


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("source", "target"), [*zip(SUFFIXES, SUFFIXES, strict=True), ("avif", "jpg"), ("jpg", "avif")]
)
def test_the_result_displays_as_the_input_did(cli, source, target, orientation):
    save(f"a.{source}", photograph(48, 64), exif=camera_exif(orientation))
    cli("restore", f"a.{source}", "-o", f"b.{target}").assert_success()
    before, after = (ImageOps.exif_transpose(load(path)) for path in (f"a.{source}", f"b.{target}"))
    assert psnr(after, before) > 30


def test_exif_keeps_its_bytes_and_gets_a_true_thumbnail(cli):
    stale = io.BytesIO()
    Image.new("RGB", (16, 12), "green").save(stale, "JPEG")
    note, thumbnail = b"maker's note, with offsets", stale.getvalue()
    block = b"MM\0*" + struct.pack(">I", 8)
    block += struct.pack(">HHHIII", 1, IFD.Exif, 4, 1, 56, 26)
    block += struct.pack(">HHHIIHHIII", 2, 513, 4, 1, 74 + len(note), 514, 4, 1, len(thumbnail), 0)
    block += struct.pack(">HHHIII", 1, Tag.MakerNote, 7, len(note), 74, 0) + note + thumbnail
    save("a.jpg", photograph(120, 160), exif=b"Exif\0\0" + block)
    cli("restore", "a.jpg", "--scale", 2).assert_success()
    result = load("a_restored.jpg")
    written, second = result.info["exif"][6:], result.getexif().get_ifd(IFD.IFD1)
    assert written[56 : 74 + len(note)] == block[56 : 74 + len(note)]
    assert psnr(Image.open(io.BytesIO(written[second[513] :][: second[514]])), photograph(120, 160)) > 28


def test_damaged_exif_does_not_cost_the_picture(cli):
    save("a.jpg", photograph(48, 64), exif=b"Exif\0\0II*\0\xff\xff\0\0" + bytes(20))
    for target in ("b.jpg", "b.tif", "b.webp"):
        cli("restore", "a.jpg", "-o", target).assert_success()
        assert psnr(pyvips.Image.new_from_file(target).numpy(), photograph(48, 64)) > 30


def test_png_colour_and_text_chunks_are_carried_byte_for_byte(cli):
    chunks = [
        chunk(b"gAMA", struct.pack(">I", 35000)),
        chunk(b"cHRM", struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000)),
        chunk(b"sRGB", b"\1"),
        chunk(b"cICP", b"\x0c\x0d\0\1"),
        chunk(b"tEXt", b"Title\0IDAT \xe9"),
    ]
    plain = imagecodecs.png_encode(photograph(48, 64))
    Path("a.png").write_bytes(plain[:33] + b"".join(chunks) + plain[33:])
    cli("restore", "a.png").assert_success()
    assert all(Path("a_restored.png").read_bytes().count(each) == 1 for each in chunks)
    assert (np.asarray(load("a_restored.png")) == reband.restore(photograph(48, 64))).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("samples", [[0], [0, 3], [0, 1, 2], [0, 1, 2, 3]])
def test_png_keeps_its_depth_and_samples(cli, samples, dtype):
    pixels = np.dstack([noisy(photograph(24, 32)), grey(24, 32)])[..., samples].astype(dtype)
    pixels = np.ascontiguousarray(pixels * (201 if dtype == "uint16" else 1))
    Path("a.png").write_bytes(imagecodecs.png_encode(pixels))
    cli("restore", "a.png", "--scale", 2).assert_success()
    result = imagecodecs.png_decode(Path("a_restored.png").read_bytes())
    assert result.dtype == dtype
    assert (np.atleast_3d(result) == reband.restore(pixels, 2, axes="YXS")).all()


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_palette_and_one_bit_files_are_expanded(cli, suffix):
    Image.fromarray(photograph()).quantize(64).save(f"palette.{suffix}", **{"png": {"transparency": 3}}.get(suffix, {}))
    Image.fromarray(grey() > 100).save(f"bits.{suffix}")
    cli("restore", f"palette.{suffix}", f"bits.{suffix}", "-o", "out", "--strength", 0).assert_success()
    for name, mode in (("palette", "RGBA" if suffix == "png" else "RGB"), ("bits", "L")):
        result = load(f"out/{name}.{suffix}")
        assert result.mode == mode
        assert (np.asarray(result) == np.asarray(load(f"{name}.{suffix}").convert(mode))).all()


@pytest.mark.parametrize(("source", "target"), [("jpg", "jpg"), ("tif", "tif"), ("jpg", "tif"), ("tif", "jpg")])
def test_cmyk_is_restored_as_cmyk(cli, source, target):
    inks = np.dstack([photograph(), grey()])
    inks[:40, :, 3] = 0  # as alpha, this would hide the other inks
    Image.frombytes("CMYK", (128, 96), noisy(inks).tobytes()).save(
        f"a.{source}", **{"jpg": {"quality": 100}}.get(source, {})
    )
    cli("restore", f"a.{source}", "-o", f"b.{target}").assert_success()
    result = load(f"b.{target}")
    assert result.mode == "CMYK"
    assert psnr(result, inks) > 27
    assert psnr(np.asarray(result)[:40, :, :3], inks[:40, :, :3]) > 27


@pytest.mark.parametrize(("suffix", "least"), [("jpg", 43), ("webp", 38), ("avif", 41)])
def test_lossy_formats_do_not_undo_the_work(cli, suffix, least):
    save(f"a.{suffix}", noisy(photograph()), quality=90, subsampling="4:4:4")  # decoders upsample differently
    cli("restore", f"a.{suffix}").assert_success()
    assert psnr(load(f"a_restored.{suffix}"), reband.restore(np.asarray(load(f"a.{suffix}")))) > least
    cli("restore", f"a.{suffix}", "-o", f"same.{suffix}", "--strength", 0).assert_success()
    assert (np.asarray(load(f"same.{suffix}")) == np.asarray(load(f"a.{suffix}"))).all()


def test_lossless_webp_stays_lossless_with_its_alpha(cli):
    pixels = np.dstack([noisy(photograph()), grey()])
    save("a.webp", pixels, lossless=True, exact=True)
    cli("restore", "a.webp").assert_success()
    assert (np.asarray(load("a_restored.webp")) == reband.restore(pixels)).all()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_grey_stays_grey(cli, suffix):
    save(f"a.{suffix}", noisy(grey()))
    cli("restore", f"a.{suffix}").assert_success()
    result = load(f"a_restored.{suffix}")
    assert result.mode == ("RGB" if suffix in ("webp", "avif") else "L")
    assert np.ptp(np.atleast_3d(result), axis=2).max() <= (suffix == "webp")  # its decoder rounds


def test_avif_keeps_its_depth_and_its_colour_space(cli):
    pixels = photograph(48, 64).astype(np.uint16) * 4
    Path("a.avif").write_bytes(imagecodecs.avif_encode(pixels, 90, bitspersample=10, primaries=9, transfer=16))
    cli("restore", "a.avif").assert_success()
    written = Path("a_restored.avif").read_bytes()
    assert b"nclx\0\x09\0\x10" in written
    assert psnr(imagecodecs.avif_decode(written) / 4, pixels / 4) > 35


@pytest.mark.parametrize("suffix", ["png", "webp", "avif"])
def test_an_animation_is_refused_rather_than_cut_to_one_frame(cli, suffix):
    save(f"a.{suffix}", photograph(), save_all=True, append_images=[Image.fromarray(noisy(photograph()))])
    cli("restore", f"a.{suffix}").assert_error("animation")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("share", [0.01, 0.5, 0.95])
def test_a_truncated_file_is_refused(cli, suffix, share):
    save(f"a.{suffix}", noisy(photograph()))
    whole = Path(f"a.{suffix}").read_bytes()
    Path(f"a.{suffix}").write_bytes(whole[: int(len(whole) * share)])
    cli("restore", f"a.{suffix}").assert_error(f"a.{suffix}")
    assert len(list(Path().iterdir())) == 1


def test_a_misnamed_file_is_read_by_its_content(cli):
    save("a.jpg", photograph(), format="PNG")
    cli("restore", "a.jpg").assert_success()
    assert load("a_restored.jpg").format == "JPEG"


def test_a_huge_header_is_refused_before_decoding(cli):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 90000, 90000, 8, 2, 0, 0, 0))
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"")) + chunk(b"IEND", b""))
    cli("restore", "a.png").assert_error("90000x90000", "--max-pixels")
    save("b.png", grey(10, 10))
    cli("restore", "b.png", "--scale", 2, "--max-pixels", 399).assert_error("20x20")
    cli("restore", "b.png", "--scale", 2, "--max-pixels", 400).assert_success()


def test_jpeg_keeps_long_xmp_and_any_profile(cli):
    xmp, profile = XMP + b" " * 64000, ICC + bytes(150_000)
    save("a.jpg", grey(24, 32), xmp=xmp, icc_profile=profile)
    cli("restore", "a.jpg").assert_success()
    assert (load("a_restored.jpg").info["xmp"], load("a_restored.jpg").info["icc_profile"]) == (xmp, profile)


@pytest.mark.parametrize(
    ("old", "new"), [(b"\xff\xdb", b"\0\0\0\xff\xdb"), (b"JFIF\0\1", b"JFIF\0\2"), (b"\0\x3f\0", b"\0\0\0")]
)
def test_a_jpeg_with_a_harmless_quirk_is_read_as_a_clean_one(cli, old, new):
    save("clean.jpg", photograph(24, 32))
    Path("quirk.jpg").write_bytes(Path("clean.jpg").read_bytes().replace(old, new, 1))
    cli("restore", "clean.jpg", "quirk.jpg", "-o", "out").assert_success()
    assert (np.asarray(load("out/clean.jpg")) == np.asarray(load("out/quirk.jpg"))).all()
    Path("both.jpg").write_bytes(Path("quirk.jpg").read_bytes()[:-80] + b"\xff\xd9")
    cli("restore", "both.jpg").assert_error("damaged")


def test_webp_with_a_large_profile_or_a_trailing_byte(cli):
    save("a.webp", noisy(photograph(24, 32)), lossless=True, icc_profile=ICC + bytes(70_001))
    save("b.webp", photograph(24, 32))
    Path("b.webp").write_bytes(Path("b.webp").read_bytes() + b"\n")
    cli("restore", "a.webp", "b.webp", "-o", "out", "--strength", 0).assert_success()
    assert all((np.asarray(load(f"out/{name}")) == np.asarray(load(name))).all() for name in ("a.webp", "b.webp"))


def test_avif_keeps_alpha_exactly_and_refuses_to_lose_bits_or_colour(cli):
    save("a.png", np.dstack([photograph(24, 32), (grey(24, 32) > 40) * np.uint8(255)]))
    cli("restore", "a.png", "-o", "a.avif").assert_success()
    assert (np.asarray(load("a.avif"))[..., 3] == np.asarray(load("a.png"))[..., 3]).all()
    save("deep.png", grey(24, 32).astype(np.uint16))
    cli("restore", "deep.png", "-o", "deep.avif").assert_error("uint16")
    Path("wide.avif").write_bytes(imagecodecs.avif_encode(photograph(24, 32), 90, primaries=12, transfer=13))
    cli("restore", "wide.avif", "-o", "wide.jpg").assert_error("colour space")
