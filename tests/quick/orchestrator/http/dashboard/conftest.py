import json
import shutil
from pathlib import Path

import pytest

from tests.quick.orchestrator.http.dashboard.shop import script
from toolrelay.testing import LocalStack, ScriptedModel


@pytest.fixture(scope="module")
def stack(stack_env):
    with LocalStack(
        Path(__file__).with_name("shop.py"), model=ScriptedModel(script), env=stack_env
    ) as stack:
        yield stack


@pytest.fixture(scope="module")
def stack_env():
    return {}


@pytest.fixture(scope="module")
def ask(stack):
    """Have the model make these calls. Gives the run once it has ended or needs a person."""

    def ask(*calls, client=None):
        return (client or stack.client).run(json.dumps(calls), tools=["*"])

    return ask


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("No Chromium is on PATH.")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, stack):
    """Fails the test on a script error, or on anything that the page's own policy blocks."""
    faults = []
    with browser.new_context(base_url=stack.url) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        yield page
    assert faults == []
