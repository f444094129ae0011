"""Failed calls, grouped by cause."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import func, select

from tests.quick.ledger.desk import DONE, REFUSED, RETRY, spec
from toolrelay.history.archive import error_groups, tables
from toolrelay.records import CallStatus, Customer
from toolrelay.records.outcome import Outcome
from toolrelay.redis.errors import NotFound
from toolrelay.stats.errors import message_pattern


def crash(message, kind="ValueError", function="pay", path="/app/shop.py", line=7, source="go()"):
    traceback = (
        f'Traceback (most recent call last):\n  File "{path}", line {line}, in {function}\n'
        + (f"    {source}\n" if source else "")
        + f"{kind}: {message}\n"
    )
    return Outcome(
        status=CallStatus.FAILED,
        content="It failed.",
        error_type=kind,
        error_message=message,
        traceback=traceback,
    )


def fail(desk, outcome, tool="work", **run):
    [id] = desk.start(spec(tool), **run)
    desk.work(id, outcome)
    return id


def groups(desk, viewer=None, **wanted):
    return desk.error_groups.page(viewer, **wanted)


def rows(desk, table):
    counting = select(func.count()).select_from(table)
    return desk.wait(desk.ledger.archive.read(lambda connection: connection.scalar(counting)))


def journal(desk, count, message=lambda n: "No.", **fields):
    """Add failures as the journal would, one a second."""
    entries = [
        {"at": 10**12 + 1000 * n, "retention": 10**12, "call_id": f"run_{n}.c", "tenant": "acme"}
        | {"tool": "work", "type": "KeyError", "message": message(n), "site": "here"}
        | {name: value(n) for name, value in fields.items()}
        for n in range(count)
    ]
    desk.wait(desk.ledger.archive.write(error_groups.add, entries))


def word(number):
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Order ORD-17 not found", "Order ORD-2041 not found"),
        ("No user 'ana'", 'No user "bo b"'),
        ("GET https://a.example/x?k=v failed", "GET https://b.example/y failed"),
        ("Cannot open /tmp/abc/def", "Cannot open /var/x"),
        ("Bounced: ana@example.com", "Bounced: bo@example.org"),
        ("Late at 2026-01-02 03:04:05 by 1.5s", "Late at 2027-11-12 13:14:15 by 20s"),
        ("Missing [1, 2, 3]", "Missing [4]"),
    ],
)
def test_what_varies_between_calls_is_not_compared(one, other):
    assert message_pattern(one) == message_pattern(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("The disk is full", "The card was declined"),
        ("It answered 404", "It answered 503"),
        ("Can't read, and won't retry", "Can't write, and won't retry"),
    ],
)
def test_other_words_and_statuses_are(one, other):
    assert message_pattern(one) != message_pattern(other)


def test_a_group_has_its_count_times_customers_and_latest_example(either_database):
    desk = either_database
    first = fail(desk, crash("No order 1"), customer="ana")
    fail(desk, crash("No order 2", path="/v2/shop.py", line=90), customer="ana")
    fail(desk, crash("No order 3"), customer="ana", tenant="bank")
    last = fail(desk, crash('No order 4\x00"é'))
    [group] = groups(desk)
    assert (group.tool, group.type, group.count, group.customers) == ("work", "ValueError", 4, 2)
    assert (group.call_id, group.message) == (last, 'No order 4\x00"é')
    assert group.first_seen == desk.call(first).ended_at
    assert group.last_seen == desk.call(last).ended_at
    assert desk.error_groups.read(group.id, None) == group


def test_another_tool_type_message_or_place_is_another_group(desk):
    fail(desk, crash("No"))
    fail(desk, crash("No"), tool="other")
    for changed in ({"kind": "KeyError"}, {"function": "refund"}, {"source": "stop()"}):
        fail(desk, crash("No", **changed))
    last = fail(desk, crash("Never"))
    assert [group.count for group in groups(desk)] == [1] * 6
    assert groups(desk, limit=1)[0].call_id == last
    assert [group.tool for group in groups(desk, tool="other")] == ["other"]


def test_a_frame_without_its_source_does_not_make_the_message_its_place(desk):
    for number in (1, 2):
        fail(desk, crash(f"No order {number}", source=None))
    assert [group.count for group in groups(desk)] == [2]


def test_only_calls_that_end_as_failures_are_grouped(desk):
    for outcome in (DONE, REFUSED, RETRY):
        fail(desk, outcome)
    [expired] = desk.start(spec(queue_timeout=0))
    desk.turns.sweep()
    assert [(group.type, group.call_id) for group in groups(desk)] == [("queue_timeout", expired)]


def test_a_long_message_is_cut_between_characters(desk):
    fail(desk, crash("a" + "語" * 900))
    assert groups(desk)[0].message == "a" + "語" * 332


def test_a_journal_that_is_copied_twice_counts_once(desk):
    fail(desk, crash("No"))
    entries = desk.script("read_journal")[1]
    desk.wait(desk.ledger.archive.take_journal(entries))
    assert [group.count for group in groups(desk)] == [1]


def test_a_customers_key_sees_only_its_own_failures(either_database):
    desk = either_database
    fail(desk, crash("No order 1"), customer="bo")
    own = fail(desk, crash("No order 2"), customer="ana")
    fail(desk, crash("No order 3"), customer="ana", tenant="bank")
    fail(desk, crash("Secret"), customer="bo")
    ana = Customer("acme", "ana")
    [group] = groups(desk, ana)
    assert (group.count, group.customers, group.call_id) == (1, 1, own)
    assert group.first_seen == group.last_seen == desk.call(own).ended_at
    assert desk.error_groups.latest_calls(group.id, ana, 10) == [own]
    with pytest.raises(NotFound):
        desk.error_groups.read(groups(desk)[0].id, ana)


@pytest.mark.parametrize("copied_first", [True, False])
def test_an_erasure_takes_its_runs_failures_and_empty_groups(either_database, copied_first):
    desk = either_database
    kept = fail(desk, crash("No user 'bo'"), customer="bo")
    fail(desk, crash("No user 'ana'"), customer="ana")
    fail(desk, crash("Only ana has this"), customer="ana")
    desk.end_runs()
    if copied_first:
        assert len(groups(desk)) == 2
    erasure = desk.erase(customer="ana")
    while erasure.status != "completed":
        erasure = desk.go_on(erasure)
    [group] = groups(desk)
    assert (group.count, group.customers, group.call_id) == (1, 1, kept)
    assert (rows(desk, tables.failures), rows(desk, tables.error_groups)) == (1, 1)


def test_failures_and_their_groups_go_with_their_retention(either_database):
    desk = either_database
    journal(desk, 3, retention=lambda n: 1, site=str)
    fail(desk, crash("Recent"))
    assert len(groups(desk)) == 4
    assert [desk.error_groups.expire_some() for _ in range(2)] == [True, False]
    assert [group.message for group in groups(desk)] == ["Recent"]
    assert (rows(desk, tables.failures), rows(desk, tables.error_groups)) == (1, 1)


def test_messages_that_all_differ_make_few_groups_and_hide_no_other_error(desk):
    journal(desk, 500, message=lambda n: f"No user {word(n)}")
    fail(desk, crash("Something else"))
    found = groups(desk)
    assert sorted(group.count for group in found) == [1] * 21 + [480]
    assert found[0].message == "Something else"


def test_a_tool_has_a_bounded_number_of_groups(desk):
    journal(desk, 2000, type=word)
    assert rows(desk, tables.error_groups) == 201
    [rest] = groups(desk, limit=1)
    assert (rest.type, rest.count) == ("(other)", 1800)


def test_counts_stay_exact_beyond_the_failures_that_are_read(either_database, monkeypatch):
    desk = either_database
    monkeypatch.setattr(error_groups, "_RECENT_FAILURES", 10)
    journal(desk, 100, customer=str, build=lambda n: f"b{n // 2}")
    start = datetime.fromtimestamp(10**9, UTC)
    for skipped in (0, 40, 89, 90, 91, 99):
        [group] = groups(desk, since=start + timedelta(seconds=skipped))
        assert (group.count, group.first_seen) == (100 - skipped, start)
    assert groups(desk, since=start + timedelta(seconds=100)) == []
    [group] = groups(desk)
    assert (group.customers, group.builds) == (10, [f"b{n}" for n in range(30, 50)])


def tried(desk, *outcomes):
    [id] = desk.start(spec(idempotent=True))
    for outcome in outcomes:
        assert "No module" not in desk.call(id).model_dump_json(exclude={"traceback"})
        desk.claim(id, spec(idempotent=True))
        desk.finish(id, replace(outcome, retry_after=0))
    return id


def test_an_error_that_a_retry_made_good_is_grouped_with_its_traceback(desk):
    broken = crash("No module 'PIL'", "ImportError")
    saved = tried(desk, broken, RETRY, DONE)
    tried(desk, RETRY, DONE)
    [group] = groups(desk)
    assert (group.type, group.message) == ("ImportError", "No module 'PIL'")
    assert (group.count, group.call_id) == (1, saved)
    assert (desk.call(saved).status, desk.call(saved).traceback) == ("succeeded", broken.traceback)

    failed = tried(desk, broken, broken, broken)
    assert desk.call(failed).status == "failed"
    assert [(group.count, group.call_id) for group in groups(desk)] == [(2, failed)]
