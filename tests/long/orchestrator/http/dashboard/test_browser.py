"""What a person does, in a real Chromium, against a real stack without keys."""

import json
import re

import httpx2
import pytest
from playwright.sync_api import expect
from redis import Redis

from tests.waiting import wait_for


def card(page, call):
    return page.locator(f'[id$="-{call.id}"].decision')


def update(page):
    """One live update now, in place of waiting for the next."""
    page.evaluate("refresh()")


def test_an_operator_goes_from_the_overview_to_a_failing_calls_traceback(page, ask):
    skus = ["kettle"] * 4 + ["missing", "broken", "broken", "garbled"]
    ask(*(["look_up", {"sku": sku}] for sku in skus), ["look_up", {"wrong": 1}])

    page.goto("/")
    row = page.locator("#tool-look_up td")
    expect(row.nth(1)).to_have_text("37.5%")
    expect(row.nth(2)).to_have_text("9")
    page.get_by_role("link", name="look_up failed 37.5% of its calls").click()

    page.get_by_role("img", name="Failure rate over time").press("ArrowLeft")
    expect(page.locator("#tip")).to_contain_text(re.compile("Failure rate: |No calls"))
    expect(page.locator("#errors")).to_contain_text("The warehouse hung up.")
    page.get_by_role("link", name="ConnectionError").click()

    expect(page.get_by_role("heading", name="ConnectionError in look_up", level=1)).to_be_visible()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.locator("tbody").get_by_role("link", name="look_up").first.click()
    expect(page.locator("#traceback")).to_contain_text('raise ConnectionError("The warehouse')


def test_a_run_started_from_the_box_updates_live_and_keeps_what_is_open(page, stack, tmp_path):
    gate = tmp_path / "gate"
    page.goto("/runs/new")
    page.get_by_label("Input").fill(json.dumps([["pack", {"gate": str(gate)}], ["whoami", {}]]))
    page.get_by_label("Context").fill("{oops")
    page.get_by_role("button", name="Start run").click()
    expect(page.get_by_role("alert")).to_contain_text("context: Is not JSON")
    expect(page.get_by_label("Context")).to_be_focused()

    page.get_by_label("Context").fill('{"customer": "C-7"}')
    page.get_by_label("Context").press("Control+Enter")
    transcript = page.locator("#transcript")
    expect(transcript).to_contain_text("Taping the box")
    expect(page.locator("#waterfall .span.busy")).to_have_count(1)
    transcript.locator("summary").first.click()
    page.evaluate("window.sameDocument = true")

    gate.touch()
    expect(transcript).to_contain_text('Done: Packed. {"customer":"C-7"}')
    expect(page.locator("h1 .status")).to_have_text("Completed")
    expect(page.locator("#waterfall .span.model")).to_have_count(2)
    expect(page.locator("#waterfall .span.good")).to_have_count(2)
    expect(transcript.locator("details[open] summary")).to_be_focused()
    assert page.evaluate("window.sameDocument")


def test_a_call_is_approved_with_an_edit_that_outlives_live_updates(page, stack, ask):
    (earlier,) = ask(["refund", {"order": "A-1"}]).calls
    run = ask(["refund", {"order": "A-2", "amount": 90}])
    page.set_viewport_size({"width": 390, "height": 400})
    page.goto("/inbox")
    mine = card(page, run.calls[0])
    expect(mine).to_contain_text("Refund A-2")
    arguments = mine.get_by_label("Arguments")
    arguments.fill('{"order": "A-2", "amount": "lots"}')
    mine.get_by_role("button", name="Approve").click()
    expect(mine.get_by_role("alert")).to_contain_text("amount")

    arguments.fill('{"order": "A-2", "amount": 40}')
    scrolled = page.evaluate("scrollY")
    (later,) = ask(["refund", {"order": "A-3"}]).calls
    expect(card(page, later)).to_be_attached()
    assert page.evaluate("scrollY") == scrolled > 0
    stack.client.deny(earlier.id)
    update(page)
    expect(card(page, earlier)).not_to_be_attached()
    expect(arguments).to_be_focused()
    expect(mine.get_by_role("alert")).to_be_visible()

    mine.get_by_role("button", name="Approve").press("Enter")
    expect(mine).not_to_be_attached()
    assert stack.client.wait(run.id, until_ended=True).output.endswith("Refunded 40 on A-2.")


def test_enter_in_the_reason_decides_nothing_and_deny_tells_the_model(page, stack, ask):
    run = ask(["refund", {"order": "B-1"}])
    page.goto(f"/runs/{run.id}")
    page.get_by_label("Reason").fill("Out of policy")
    page.get_by_label("Reason").press("Enter")
    page.get_by_role("button", name="Deny").click()
    expect(page.locator("#transcript")).to_contain_text(re.compile("Done: .*Out of policy"))
    expect(page.locator("#waterfall .span.person")).to_have_count(1)


def test_a_doubt_is_settled_and_its_call_retried_only_once_confirmed(page, stack, ask):
    (call,) = ask(["charge", {}]).calls
    page.goto("/inbox")
    card(page, call).get_by_label("Note").fill("The bank has no record")
    card(page, call).get_by_role("button", name="It did not happen").click()
    expect(card(page, call)).not_to_be_attached()
    resolution = stack.client.get_call(call.id).resolution
    assert (resolution.happened, resolution.note) == (False, "The bank has no record")

    page.keyboard.press("/")
    page.keyboard.type(call.id + "\n")
    page.get_by_role("button", name="Retry").click()
    page.get_by_role("button", name="Go back").click()
    assert stack.client.get_call(call.id).retried_by is None
    page.get_by_role("button", name="Retry").click()
    page.get_by_role("dialog").get_by_role("button", name="Retry").click()
    expect(page.get_by_text("Retry of")).to_be_visible()


def test_the_overview_tells_of_a_run_that_the_model_failed(page, stack):
    run = stack.client.run("The script cannot read this.", tools=["*"])
    page.goto("/")
    page.get_by_role("link", name="A run failed").click()
    page.get_by_role("link", name=run.title).click()
    expect(page.locator("#error")).to_contain_text(run.error.message)


def test_a_paused_tool_holds_its_calls_until_it_is_resumed(page, stack):
    page.goto("/tools/whoami")
    page.get_by_role("button", name="Pause").click()
    page.get_by_role("dialog").get_by_role("button", name="Pause").click()
    expect(page.locator("h1")).to_contain_text("Paused")
    run = stack.client.start('[["whoami", {}]]', tools=["*"])
    wait_for(lambda: any(tool.held for tool in stack.client.tools()))
    update(page)
    expect(page.locator("h1")).to_contain_text("1 held")
    page.get_by_role("button", name="Resume").click()
    assert stack.client.wait(run.id).output == "Done: {}"


def test_what_anyone_wrote_stays_text_and_fits_a_phone(page, ask):
    text = '</textarea></title>"><img src=x id=injected>\u202e\xad\u3164\U000e0100' + "w" * 300
    run = ask(
        ["echo", {"text": text}, text],
        ["echo", {"text": text, "fail": True}],
        [text, {}],
        ["refund", {"order": text}],
    )
    page.set_viewport_size({"width": 360, "height": 700})
    paths = ["/runs", "/calls", "/inbox", "/tools/echo", f"/runs/{run.id}"]
    paths += [f"/calls/{call.id}" for call in run.calls]
    paths += [f"/search?{httpx2.QueryParams(q=text + 'x')}", "/tools/(unknown)", "/", "/runs/new"]
    for path in paths:
        response = page.goto(path)
        assert response.ok, path
        assert not set("\u202e\xad\u3164\U000e0100") & set(response.text()), path
        assert page.locator("main img").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path

    page.goto("/inbox")
    shown = card(page, run.calls[3]).get_by_label("Arguments").input_value()
    assert json.loads(shown)["order"] == text


@pytest.mark.parametrize("headers", [{}, {"Origin": "http://127.0.0.1:1"}])
def test_without_keys_too_a_form_from_elsewhere_does_nothing(stack, headers):
    assert httpx2.post(f"{stack.url}/tools/echo/pause", headers=headers).status_code == 403
    assert not any(tool.paused for tool in stack.client.tools())


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def paper():
        return page.evaluate("getComputedStyle(document.documentElement).backgroundColor")

    page.goto("/runs")
    light = paper()
    page.emulate_media(color_scheme="dark")
    assert paper() != light
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert paper() == light


@pytest.mark.parametrize("already_open", [True, False])
def test_a_page_says_when_redis_is_down_and_recovers_by_itself(page, stack, already_open):
    page.goto("/inbox")
    stack.redis.kill()
    try:
        update(page) if already_open else page.reload()
        notice = page.locator("#stale" if already_open else "[data-problem]")
        expect(notice).to_be_visible()
        expect(notice).to_contain_text("Redis")
    finally:
        stack.redis.start()
    expect(notice).to_be_hidden()
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()


def test_a_card_never_changes_under_its_reader_and_approves_only_what_it_shows(page, stack, ask):
    (call,) = ask(["refund", {"order": "R-1"}]).calls
    page.goto("/inbox")
    mine = card(page, call)
    mine.get_by_label("Your name").fill("Night shift")
    with Redis.from_url(stack.redis_url) as redis:  # As when a new version of the tool asks again.
        key, id = f"tr:run:{call.run_id}", call.tool_call_id
        stored = json.loads(redis.hget(key, f"call:{id}")) | {"revision": call.revision + 2}
        redis.hset(
            key, mapping={f"call:{id}": json.dumps(stored), f"preview:{id}": "Refund dollars"}
        )
    update(page)
    expect(mine.get_by_text("This call has changed")).to_be_visible()
    expect(mine).to_contain_text("Refund R-1")

    mine.get_by_role("button", name="Approve").press("Enter")
    expect(mine).to_contain_text("Refund dollars")
    assert stack.client.get_call(call.id).status == "awaiting_approval"
    mine.get_by_role("button", name="Approve").press("Enter")
    expect(mine).not_to_be_attached()
    assert stack.client.get_call(call.id).decided_by_person == "Night shift"


def test_a_question_is_answered_in_the_inbox_and_a_job_is_completed_on_its_page(page, stack):
    run = stack.client.start(json.dumps([["ask", {}], ["engrave", {}]]), tools=["*"])
    page.goto("/inbox")
    page.get_by_label("Answer").fill("1 High St\nLeeds")
    update(page)
    page.get_by_role("button", name="Answer").click()
    expect(page.get_by_label("Answer")).to_have_count(0)
    job = stack.client.get_run(run.id).calls[1]
    page.goto(f"/calls/{job.id}")
    form = page.locator("form[action$='/complete']")
    form.locator("textarea").fill("Engraved.")
    form.locator("[value=result]").click()
    assert stack.client.wait(run.id).output == "Done: 1 High St\nLeeds Engraved."
