"""A file's type, from its bytes and its name."""

import io
import mimetypes
import zipfile

import PIL.Image
import pytest

from toolrelay import File, Image


def picture(kind):
    PIL.Image.new("RGB", (4, 4)).save(saved := io.BytesIO(), kind)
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
