"""Alerts on a real ledger, and their way to receivers on loopback."""

import asyncio
import json
import re
import socket
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from markdown import markdown
from standardwebhooks.webhooks import Webhook

from tests.mail import mail_server
from tests.quick.ledger.desk import CRASHED, DONE, Desk, spec
from tests.receiver import receiver
from toolrelay import ToolDefinitionError, ToolrelayError, tool
from toolrelay.config.settings import Settings
from toolrelay.local.ports import ReservedPort
from toolrelay.orchestrator.alerts.receivers import open_receivers
from toolrelay.orchestrator.alerts.sending import Sender
from toolrelay.orchestrator.alerts.watcher import Watcher
from toolrelay.orchestrator.alerts.wording import without_markup
from toolrelay.stats.alerts import Change, StoredAlert

DASHBOARD = "http://127.0.0.1:1"
NOW = datetime.now(UTC) + timedelta(days=1)
"""Still to come, so that retries have their shortest pause however long the tests take."""
FIRING = StoredAlert(
    id="alert_1",
    name="ToolrelayToolFailing",
    severity="warning",
    labels={"tool": "pay"},
    since=NOW,
    fired_at=NOW,
    text="pay fails.",
    page="/tools/pay",
)
RESOLVED = FIRING.model_copy(update={"resolved_at": NOW})


@pytest.fixture
def desk(redis_url):
    with Desk(redis_url) as desk:
        yield desk


def receivers(urls, secret=None, **settings):
    return open_receivers(Settings(alert_urls=urls, **settings), DASHBOARD, secret).each


def claim(desk, to=(), claimant="one"):
    return desk.alerts.claim_check(claimant, [each.id for each in to], hold=3600)


def save(desk, to, kind, alert):
    assert desk.alerts.save_check(claim(desk, to), [Change(kind, alert)], {})


def deliver(desk, to, until):
    """With two senders for each receiver, as with two orchestrators."""

    async def run():
        senders = [Sender(desk.ledger, each) for each in to * 2]
        sending = asyncio.gather(*(sender.deliver_forever() for sender in senders))
        async with asyncio.timeout(60):
            while not until():
                await asyncio.wait([sending], timeout=0.05)
        sending.cancel()
        with suppress(asyncio.CancelledError):
            await sending

    desk.wait(run())


def types(received):
    return [json.loads(request.body)["type"] for request in received]


def test_one_orchestrator_has_the_turn_and_a_check_that_was_overtaken_sends_nothing(desk):
    [to] = receivers("http://127.0.0.1:1")
    slow = claim(desk, [to])
    assert claim(desk, claimant="two") is None
    desk.redis.delete("tr:alert-checker")
    assert desk.alerts.save_check(claim(desk, claimant="two"), [Change("firing", FIRING)], {})
    twin = FIRING.model_copy(update={"id": "alert_2"})
    assert not desk.alerts.save_check(slow, [Change("firing", twin)], {})
    assert desk.alerts.read().firing == [FIRING]
    assert desk.alerts.claim_message(to.id, hold=3600).alert == FIRING
    assert desk.alerts.claim_message(to.id, hold=3600) is None


def test_a_message_whose_sender_died_is_due_again(desk):
    [to] = receivers("http://127.0.0.1:1")
    save(desk, [to], "firing", FIRING)
    assert [desk.alerts.claim_message(to.id, hold=0).alert for _ in range(2)] == [FIRING] * 2


def test_the_end_waits_for_the_start_and_one_receiver_holds_up_no_other(desk):
    answers = iter([500, 503, 200, 200])
    with receiver(lambda _: next(answers)) as (shaky, slowly), receiver() as (sound, at_once):
        to = receivers(f"{shaky},{sound}")
        save(desk, to, "firing", FIRING)
        save(desk, to, "resolved", RESOLVED)
        deliver(desk, to, until=lambda: not desk.redis.keys("tr:alert-[lm]*"))
    assert types(at_once) == ["alert.firing", "alert.resolved"]
    assert types(slowly) == ["alert.firing"] * 3 + ["alert.resolved"]
    assert len({request.headers["webhook-id"] for request in slowly}) == 2
    assert desk.alerts.read(ended=True)[:2] == ([], [RESOLVED])


@pytest.mark.parametrize("secret", [None, b"s" * 32])
def test_a_post_has_the_alert_and_its_link_and_is_signed_if_there_is_a_secret(secret):
    with receiver() as (url, received):
        [to] = receivers(url, secret, public_url="https://relay.example/")
        assert asyncio.run(to.send(FIRING)).delivered
    [(_, headers, body)] = received
    event = Webhook(secret).verify(body, headers) if secret else json.loads(body)
    assert ("webhook-signature" in headers) == bool(secret)
    assert event.keys() == {"type", "timestamp", "text", "data"}
    assert event["text"] == "pay fails.\nhttps://relay.example/tools/pay"
    assert (event["data"]["name"], event["data"]["tool"]) == ("ToolrelayToolFailing", "pay")


def test_mail_arrives_through_apprise_under_one_subject():
    with mail_server() as (url, mails):
        [to] = receivers(url)
        assert [asyncio.run(to.send(alert)).delivered for alert in (FIRING, RESOLVED)] == [True] * 2
    assert [mail["subject"] for mail in mails] == ["ToolrelayToolFailing pay"] * 2
    first, last = (mail.get_body(["plain"]).get_content() for mail in mails)
    assert first.split() == ["pay", "fails.", f"{DASHBOARD}/tools/pay"]
    assert last.startswith("Resolved after")


@pytest.mark.parametrize(
    "form", ["http://{}/hush", "json://{}/hush", "mailto://{}?from=hush@a.test"]
)
def test_a_receiver_that_is_away_is_reported_without_its_address(form, capfd):
    port = ReservedPort()
    [to] = receivers(form.format(f"127.0.0.1:{port.number}"))
    sent = asyncio.run(to.send(FIRING))
    port.release()
    assert not sent.delivered
    assert sent.detail
    assert "hush" not in sent.detail + to.name + capfd.readouterr().err


@pytest.mark.parametrize(
    "url",
    ["hush", "hush.test/a", "slak://hush", "https:///hush", "http://h:hush", "http://hush:99999"],
)
def test_an_address_that_could_never_work_is_refused_and_not_quoted(url):
    with pytest.raises(ToolrelayError, match="Address 2 in TOOLRELAY_ALERT_URLS") as refusal:
        receivers(f"http://127.0.0.1:1 {url}")
    assert "hush" not in str(refusal.value)


def test_links_lead_to_the_orchestrator_unless_an_address_is_set():
    def dashboard(listening_at, **settings):
        return open_receivers(Settings(**settings), listening_at, None).dashboard

    assert dashboard("http://10.0.0.0:9") == "http://10.0.0.0:9"
    assert dashboard("http://0.0.0.0:9") == f"http://{socket.gethostname()}:9"
    assert dashboard("http://0.0.0.0:9", url="https://relay.test/") == "https://relay.test"


def test_addresses_are_split_at_spaces_and_at_commas_between_them():
    mail = "mailto://127.0.0.1:1?from=a@a.test&to=b@a.test,c@a.test"
    found = receivers(f"{mail},http://127.0.0.1:1/a, http://127.0.0.1:1/b\n{mail},")
    assert [re.search(r"\((\w+)\)", each.name)[1] for each in found] == ["mailto", "http", "http"]


@pytest.mark.parametrize(
    "text",
    [
        "<!channel> <@U123> <#C1> <https://a.test|click>",
        "@everyone @here #general &lt;!here&gt;",
        "[click](https://a.test) ![x](//a.test/x.png) a:(b)",
        '<a href="https://a.test">click</a> <img src=x>',
        "www.a1.test evil.com 192.0.2.1 mailto:a@a.test tel:+15550100 evil\u3002com",
        "a\n\n# Heading\r\n```code``` *bold* \u202e",
    ],
)
def test_users_text_stays_text(text):
    safe = without_markup(f'pay fails for the customer "{text}".')
    assert not re.search(
        r"[<>@#&`*\n\u202e]|://|\w[.\u3002][a-z]{2}|[a-z]:[^ (]|(\d+\.){3}\d", safe
    )
    assert markdown(safe) == f"<p>{safe}</p>"


def test_ordinary_text_is_left_as_it_is():
    text = "get_pdf fails 2.5% of calls on build 1.20.3 (worker-3), since 14:02 UTC: KeyError."
    assert without_markup(text) == text


def test_a_check_reads_each_tools_own_failure_rate(desk):
    tools = [spec("usual"), spec("quiet", alert_failure_rate=None)]
    tools.append(spec("shaky", alert_failure_rate=0.9))
    desk.register("w1", *tools, slots=100)
    for each in tools:
        for outcome in [CRASHED, DONE] * 5:
            desk.work(*desk.start(each), outcome)
    desk.journal.copy_some()
    desk.wait(Watcher(Settings(), desk.ledger, []).check(claim(desk)))
    found = {(alert.name, alert.labels.get("tool")) for alert in claim(desk).open.values()}
    assert {(name.removeprefix("Toolrelay"), tool) for name, tool in found if tool} == {
        ("ToolFailing", "usual"),
        ("NewError", "usual"),
        ("NewError", "shaky"),
    }


def test_the_option_is_a_share_or_none_and_by_default_changes_no_version():
    def pay() -> None:
        """Pay."""

    assert tool(pay, alert_failure_rate=None).spec.alert_failure_rate is None
    assert tool(pay, alert_failure_rate=0.05).spec == tool(pay).spec
    with pytest.raises(ToolDefinitionError, match="alert_failure_rate must be above 0"):
        tool(pay, alert_failure_rate=5)


def test_an_erasure_takes_its_customers_name_out_of_every_alert(desk):
    to = receivers("http://127.0.0.1:1")
    desk.register("w1", spec(), slots=100)
    for customer, outcome in [("ana", CRASHED), ("bo", DONE)] * 12:
        desk.work(*desk.start(spec(), customer=customer), outcome)
    desk.end_runs()
    desk.archive()
    pending = FIRING.model_copy(update={"labels": {"tool": "work"}, "fired_at": None})
    save(desk, to, "pending", pending.model_copy(update={"since": NOW - timedelta(days=2)}))
    watcher = Watcher(Settings(), desk.ledger, to)
    desk.wait(watcher.check(claim(desk, to)))
    [named] = [alert for alert in desk.alerts.read().firing if '"ana"' in alert.text]
    desk.alerts.keep_ended(named.model_copy(update={"id": "alert_0", "resolved_at": NOW}))

    def erase(customer):
        erasure = desk.erase(customer=customer)
        while erasure.status != "completed":
            erasure = desk.go_on(erasure)

    erase("bo")
    assert named in desk.alerts.read().firing
    under_way = claim(desk, to)
    erase("ana")
    assert not desk.alerts.save_check(under_way, [Change("updated", named)], {})
    firing, ended, _ = desk.alerts.read(ended=True)
    owed = iter(lambda: desk.alerts.claim_message(to[0].id, hold=3600), None)
    left = [a for a in (*firing, *ended, *(m.alert for m in owed)) if a.name == named.name]
    assert [(a.text, a.named_customer) for a in left] == [(named.anonymous_text, None)] * 3
    assert "for one customer" in named.anonymous_text
