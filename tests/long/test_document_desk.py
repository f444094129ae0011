"""examples/document_desk, with real poppler and tesseract, and the tutorial that builds it."""

import re
import runpy
import shutil
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing

import pytest
from PIL import Image

from tests.docs import ROOT, python_blocks, read_page
from toolrelay import File
from toolrelay.local.storage import storage_in
from toolrelay.testing import LocalStack, ScriptedModel, call_tool

DESK = ROOT / "examples/document_desk"


def module(name):
    return runpy.run_path(str(DESK / f"{name}.py"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not (shutil.which("pdftoppm") and shutil.which("tesseract")):
        pytest.skip("The document desk needs poppler-utils and tesseract-ocr.")
    with chdir(folder := tmp_path_factory.mktemp("desk")):
        module("make_scans")["write_claim"]("claim.pdf")
    return folder


@pytest.fixture(scope="module")
def stack(folder):
    env = {**storage_in(folder), "DESK_BANK": str(folder / "bank.db")}
    model = ScriptedModel(module("clerk")["script"])
    with LocalStack(DESK / "charts.py", DESK / "payouts.py", model=model, env=env) as stack:
        stack.start_worker(DESK / "reading.py", name="ocr", concurrency=2)
        yield stack


def submit(stack, folder, customer, typed, name="claim.pdf"):
    command = [sys.executable, DESK / "submit.py", customer, name]
    env = {"TOOLRELAY_URL": stack.url}
    return subprocess.check_output(command, input=typed, text=True, env=env, cwd=folder)


def payouts(folder, customer):
    with closing(sqlite3.connect(folder / "bank.db")) as bank:
        query = "SELECT claim, cents FROM payouts WHERE customer = ?"
        return bank.execute(query, [customer]).fetchall()


def test_each_customers_claim_is_read_charted_and_paid_once(stack, folder):
    printed = submit(stack, folder, "acme", "y\n")
    assert "Pay $369.25 to acme for claim 1041?" in printed
    assert "claim=1041 total_cents=36925 paid=True" in printed
    with Image.open(folder / "expenses.png") as chart:
        assert chart.size == (720, 140)
    readings = stack.client.calls(tool="read_page", customer="acme").calls
    assert [call.attempts[0].worker for call in readings] == ["ocr"] * 3

    again = submit(stack, folder, "acme", "")
    assert "paid=True" in again
    assert "Pay $" not in again
    assert payouts(folder, "acme") == [(1041, 36925)]

    assert "paid=False" in submit(stack, folder, "globex", "n\n")
    assert payouts(folder, "globex") == []


def test_a_file_that_is_no_pdf_is_the_customers_mistake_and_not_a_failure(stack, folder):
    (folder / "notes.pdf").write_text("Hotel, 240.00")
    assert "notes.pdf is not a PDF" in submit(stack, folder, "initech", "", "notes.pdf")
    assert [call.status for call in stack.client.calls(customer="initech").calls] == ["tool_error"]


def test_a_language_that_is_not_installed_is_a_failure_that_names_it(folder):
    tools = module("reading")
    Image.new("L", (100, 100), "white").save(page := folder / "page.jpg")
    call = call_tool(tools["read_page"], {"page": File(page)}, context={"language": "zzz"})
    assert (call.status, call.error.type) == ("failed", "ProgramFailed")
    assert "Failed loading language" in call.error.message


def test_a_pdf_with_ten_times_too_many_pages_is_refused(folder):
    page = Image.new("L", (10, 10))
    page.save(path := folder / "long.pdf", save_all=True, append_images=[page] * 499)
    call = call_tool(module("reading")["render_pages"], {"document": File(path)})
    assert (call.status, call.error.message) == (
        "tool_error",
        "long.pdf has over 50 pages. Send it in parts.",
    )


def test_the_tutorial_shows_the_examples_own_files():
    names = ("reading.py", "charts.py", "payouts.py", "submit.py")
    assert python_blocks("docs/tutorial.md") == [(DESK / name).read_text() for name in names]
    shown = re.findall(r"```yaml\n(.*?)```", read_page("docs/tutorial.md"), re.S)
    assert shown == [(DESK / "docker-compose.override.yml").read_text()]
