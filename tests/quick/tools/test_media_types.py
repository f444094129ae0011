"""A file's type, from its bytes and its name."""

import io
import mimetypes
import wave
import zipfile

import PIL.Image
import pytest

from toolrelay import File, Image, tool
from toolrelay.store.media_types import correct_media_type
from toolrelay.store.names import is_shown
from toolrelay.testing import call_tool


def picture(kind):
    PIL.Image.new("RGB", (4, 4)).save(saved := io.BytesIO(), kind)
    return saved.getvalue()


def sound():
    with wave.open(saved := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(100))
    return saved.getvalue()


def zipped():
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    return saved.getvalue()


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
@pytest.mark.parametrize("name", [None, "scan", "scan.txt", "scan.png"])
def test_an_image_is_known_by_its_bytes_whatever_it_is_called(kind, name, tmp_path):
    (path := tmp_path / "saved").write_bytes(picture(kind))
    for made in (File, Image):
        for content in (picture(kind), path):
            assert made(content, name).media_type == f"image/{kind}"


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        (b"%PDF-1.7\n", "invoice", "application/pdf"),
        (b"BMW,3\nMZ,4\n", "cars.csv", "text/csv"),  # A bitmap starts with BM.
        (b'<?xml version="1.0"?><svg/>', "logo.svg", "image/svg+xml"),
        (b"", "empty.txt", "text/plain"),
        (b"", "empty", "application/octet-stream"),
        (zipped(), "unknown", "application/octet-stream"),
        (zipped(), "a.zip", "application/zip"),
    ],
)
def test_the_name_decides_where_the_bytes_cannot(content, name, expected):
    assert File(content, name).media_type == expected


def test_a_workbook_is_known_on_a_system_with_no_table_of_types(monkeypatch):
    monkeypatch.setattr(mimetypes, "guess_type", lambda name: (None, None))
    assert File(zipped(), "sales.XLSX").media_type.endswith("spreadsheetml.sheet")


def test_a_type_that_is_given_is_kept():
    assert (
        File(picture("png"), "a.png", "Application/X-Tile; v=2").media_type == "application/x-tile"
    )


@pytest.mark.parametrize(
    ("content", "name", "start"),
    [
        (sound(), "a.wav", "audio/"),
        (b"RIFF is a format", "notes", "application/octet-stream"),
        (picture("bmp"), "a.bmp", "image/"),
        (picture("tiff"), "scan", "image/tiff"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "IMG_1.HEIC", "image/heic"),
    ],
    ids=range(5),
)
def test_only_an_image_is_taken_for_one_with_no_table_of_types(monkeypatch, content, name, start):
    monkeypatch.setattr(mimetypes, "guess_type", lambda name: (None, None))
    assert File(content, name).media_type.startswith(start)


@pytest.mark.parametrize(
    "declared",
    [
        None,
        "image/jpeg",
        "text/plain",
        "text/html",
        "binary/octet-stream",
        "application/x-download",
    ],
)
def test_an_upload_with_a_careless_type_is_known_by_its_bytes(declared):
    assert correct_media_type(declared, "a.jpg", picture("webp")) == "image/webp"


@tool
def look(image: Image) -> list[Image]:
    """Look at an image."""
    return [image, image]


@tool
def pass_on(file: File) -> File:
    """Give a file back."""
    return file


@pytest.mark.parametrize(
    ("subject", "given", "shown"),
    [
        (look, File(picture("webp"), "a.webp"), True),
        (look, Image(picture("png")), True),
        (look, File(b"no image", "a.png"), False),
        (pass_on, File(picture("png"), "a.png"), False),
    ],
    ids=["an upload", "an earlier result", "a false image", "as a File"],
)
def test_an_image_that_a_tool_gives_back_is_shown(subject, given, shown):
    [name] = subject.spec.parameters["properties"]
    [file] = call_tool(subject, {name: given}).files
    assert (is_shown(file.id), file.name, file.size) == (shown, given.name, given.size)
