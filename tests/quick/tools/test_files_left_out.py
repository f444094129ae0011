"""A file that does not fit costs only itself."""

import base64

from toolrelay import File, tool
from toolrelay.testing import call_tool
from toolrelay.tools.sources.mcp.content import read_result

NOTE = "[Left out: the file big.bin, which is over 100,000 bytes]"


def call_giving(value, **options):
    subject = tool(lambda: value, name="give", description="Give.", **options)
    return call_tool(subject, max_result_bytes=100_000)


def big():
    return File(b"x" * 100_001, "big.bin")


def test_the_rest_of_a_result_is_kept_without_its_oversized_file():
    call = call_giving({"order": 7, "scan": big(), "receipt": File(b"Paid.", "a.txt")})
    assert (call.status, call.result["order"], call.result["scan"]) == ("succeeded", 7, NOTE)
    assert ([file.name for file in call.files], call.content.count(NOTE)) == (["a.txt"], 1)


def test_the_model_is_told_whatever_the_rendering_says():
    assert call_giving([big()], render=lambda _: "Done.").content == f"Done.\n{NOTE}"


def test_the_text_of_an_mcp_result_outlives_its_oversized_image():
    image = {"type": "image", "data": base64.b64encode(b"x" * 100_001).decode()}
    call = call_giving(read_result({"content": [{"type": "text", "text": "Clicked."}, image]}))
    assert (call.status, call.files) == ("succeeded", [])
    assert call.content.startswith("Clicked.\n[Left out: the file ")


def test_files_are_kept_while_there_is_room_for_them():
    call = call_giving([File(b"x" * size, str(size)) for size in (60_000, 50_000, 30_000)])
    assert [file.name for file in call.files] == ["60000", "30000"]
    assert "100,000 bytes in all" in call.result[1]


def test_the_first_hundred_files_are_kept():
    call = call_giving([File(b"x", f"{n}.txt") for n in range(150)], render=lambda _: "Done.")
    assert (len(call.files), len(call.result)) == (100, 150)
    assert call.content.endswith("[Left out: 45 more files]")


def test_a_result_that_is_only_an_oversized_file_fails():
    assert call_giving(big()).error.type == "result_too_large"
