"""The box for the next message, in a real Chromium."""

import json

from playwright.sync_api import expect


def say(page, *calls):
    page.get_by_label("Next message").fill(json.dumps(calls))
    page.get_by_label("Next message").press("Control+Enter")


def test_the_box_writes_to_a_run_under_way_and_then_continues_it(page, stack, tmp_path):
    gate = tmp_path / "gate"
    run = stack.client.start(json.dumps([["pack", {"gate": str(gate)}]]), tools=["*"])
    page.goto(f"/runs/{run.id}")
    transcript = page.locator("#transcript")
    expect(transcript).to_contain_text("Taping the box")

    say(page, ["look_up", {"sku": "<b>kettle</b>"}])
    expect(page.locator("#waiting")).to_contain_text("waits for 1 detached call")
    expect(page.get_by_label("Next message")).to_have_value("")
    expect(transcript.locator(".message.user").last).to_contain_text("<b>kettle</b>")

    page.get_by_label("Next message").fill("Half a thought")
    gate.touch()
    expect(transcript).to_contain_text("Got the result of pack")
    expect(page.locator("h1 .status")).to_have_text("Completed")
    expect(page.get_by_label("Next message")).to_have_value("Half a thought")

    say(page, ["whoami", {}])
    expect(page.locator("#details")).to_contain_text("Goes on from")


def test_a_long_conversation_opens_at_its_end(page, stack, tmp_path):
    gate = tmp_path / "gate"
    client = stack.client
    run = client.start(json.dumps([["pack", {"gate": str(gate)}]]), tools=["*"])
    page.goto(f"/runs/{run.id}")
    expect(page.locator("#transcript")).to_contain_text("Taping the box")
    page.goto("about:blank")
    for _ in range(40):
        client.send_message(run.id, json.dumps([["look_up", {"sku": "kettle"}]]))

    page.goto(f"/runs/{run.id}")
    entries = page.locator(".transcript > li")
    expect(entries).to_have_count(100)
    expect(entries.last).to_be_in_viewport()
    expect(page.locator("#waterfall .turn")).to_have_count(40)
    expect(page.locator("#waterfall")).to_contain_text("pack")
    page.get_by_role("link", name="Show 22 earlier").click()
    expect(entries).to_have_count(122)
    gate.touch()
