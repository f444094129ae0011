"""Alerts from real workers and two orchestrators, to an HTTP receiver and a mail server."""

import json
import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import httpx2
import pytest

from tests.mail import mail_server
from tests.receiver import receiver
from tests.waiting import wait_for
from toolrelay import Client
from toolrelay.testing import LocalStack

TOOLS = '''
import os
from toolrelay import tool

@tool(idempotent=True)
async def resize(n: int) -> str:
    """Fail in one build."""
    if os.environ["TOOLRELAY_BUILD"] == "v2":
        raise ModuleNotFoundError("No module named PIL")
    return "done"

@tool(idempotent=True, max_attempts=1)
async def fetch(n: int) -> str:
    """Fail everywhere."""
    raise ConnectionError("private-words <!channel>")

@tool(idempotent=True, max_attempts=1)
async def parse(n: int, bad: bool) -> str:
    """Fail on some input."""
    if bad:
        raise ValueError("private-words")
    return "done"
'''
OPERATOR, MONITOR = "operator-0123456789abcdef", "monitor-0123456789abcdef"
CUSTOMER = "<!channel> @everyone [x](https://evil.test)"
NUMBERS = count()


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alerts")
    (folder / "flawed.py").write_text(TOOLS)
    (folder / "keys.toml").write_text(
        f'[[keys]]\nname = "m"\nkey = "{MONITOR}"\ntenant = "ops"\nscopes = ["monitor"]\n'
    )
    with ExitStack() as cleanup:
        url, posts = cleanup.enter_context(receiver())
        mailto, mails = cleanup.enter_context(mail_server())
        env = {
            "TOOLRELAY_ALERT_URLS": f"{url}/hush,{mailto}",
            "TOOLRELAY_BUILD": "v1",
            "TOOLRELAY_API_KEY": OPERATOR,
            "TOOLRELAY_KEYS_FILE": str(folder / "keys.toml"),
            "TOOLRELAY_LEASE_SECONDS": "5",
        }
        stack = LocalStack(folder / "flawed.py", workers=2, orchestrators=2, env=env)
        yield SimpleNamespace(stack=cleanup.enter_context(stack), posts=posts, mails=mails)


def call(fleet, name, customer=None, **arguments):
    texts = (json.dumps({"n": next(NUMBERS), **arguments}) for _ in range(5))
    calls = [
        {"id": f"c{n}", "function": {"name": name, "arguments": t}} for n, t in enumerate(texts)
    ]
    fleet.stack.client.call_tools(calls, tools=["*"], customer=customer)


def posted(fleet, name, kind="firing", **about):
    events = (json.loads(post.body) for post in fleet.posts)
    return [
        event["data"]
        for event in events
        if event["type"] == f"alert.{kind}"
        and event["data"].items() >= {"name": f"Toolrelay{name}", **about}.items()
    ]


def toolrelay(fleet, *arguments):
    env = {"TOOLRELAY_URL": fleet.stack.url, "TOOLRELAY_API_KEY": OPERATOR}
    command = [sys.executable, "-m", "toolrelay", *arguments]
    return " ".join(subprocess.check_output(command, env=env, text=True).split())


def page(url):
    answer = httpx2.get(url, headers={"Authorization": f"Bearer {OPERATOR}"}, timeout=60)
    assert answer.status_code == 200
    return answer.text


def test_a_test_reaches_each_receiver(fleet):
    assert toolrelay(fleet, "alerts", "--test").count("✓ Address") == 2
    assert len(posted(fleet, "Test")) == len(fleet.mails) == 1


def test_a_bad_build_a_failing_tool_and_one_customers_input_each_get_their_cause(fleet):
    def work_until_told():
        call(fleet, "resize")
        call(fleet, "fetch")
        call(fleet, "parse", CUSTOMER, bad=True)
        call(fleet, "parse", "bo", bad=False)
        failing = {alert["tool"] for alert in posted(fleet, "ToolFailing")}
        return failing == {"fetch", "parse"} and posted(fleet, "BuildWithdrawn")

    bad = fleet.stack.start_worker(name="new", env={"TOOLRELAY_BUILD": "v2"})
    [withdrawn] = wait_for(work_until_told, timeout=120, interval=0.5)
    assert (withdrawn["build"], withdrawn["text"][:26]) == ("v2", "The build v2 is withdrawn.")
    assert "v2" in page(withdrawn["url"])

    [everywhere] = posted(fleet, "ToolFailing", tool="fetch")
    pattern = (
        r"(fetch|It) fails 100% of calls everywhere, .*, since \d\d:\d\d UTC: ConnectionError\."
    )
    assert re.fullmatch(pattern, everywhere["text"])
    for shown in (page(everywhere["url"]), page(fleet.stack.url), toolrelay(fleet, "stats")):
        assert re.search(pattern, shown)
    assert "&lt;!channel&gt;" in page(fleet.stack.url)

    [one] = posted(fleet, "ToolFailing", tool="parse")
    assert re.search('100% of calls for the customer ".*everyone.*", and 0% for', one["text"])
    assert one["text"] in toolrelay(fleet, "alerts")
    [new] = wait_for(lambda: posted(fleet, "NewError", tool="parse"))
    assert "private-words" in page(new["url"])

    bad.kill()
    [ended] = wait_for(lambda: posted(fleet, "BuildWithdrawn", "resolved"))
    assert ended["id"] == withdrawn["id"]


def test_a_monitors_key_reads_no_customers_name(fleet):
    with Client(fleet.stack.url, api_key=MONITOR) as monitor:
        texts = [alert.text for alert in monitor.alerts()] + [s.cause for s in monitor.stats()]
    assert sum("for one customer" in (text or "") for text in texts) == 2
    assert '{name="ToolrelayToolFailing",tool="fetch"} 1.0' in page(f"{fleet.stack.url}/metrics")


def test_each_orchestrator_says_that_redis_is_down_and_that_it_is_back(fleet):
    fleet.stack.redis.kill()
    wait_for(lambda: len(posted(fleet, "Down")) == 2)
    fleet.stack.redis.start()
    wait_for(lambda: len(posted(fleet, "Down", "resolved")) == 2)
    wait_for(lambda: sum(a.name == "ToolrelayDown" for a in fleet.stack.client.alerts()) == 2)


def test_each_message_was_sent_once_and_none_has_users_markup_or_an_errors_message(fleet):
    wait_for(lambda: len(fleet.mails) == len(fleet.posts))
    events = [json.loads(post.body) for post in fleet.posts]
    sent = Counter(
        (event["type"], *map(event["data"].get, ("name", "tool", "worker", "build")))
        for event in events
    )
    assert {key[1] for key, times in sent.items() if times > 1} == {"ToolrelayDown"}
    texts = [event["text"] for event in events]
    texts += [mail.get_body(["plain"]).get_content() for mail in fleet.mails]
    assert sum("everyone" in text for text in texts) >= 2
    for text in texts:
        assert not re.search(r"<!|@everyone|evil\.test|\]\(|private-words", text)
    assert "hush" not in "".join(each.logs() for each in fleet.stack.orchestrators)
