"""The work that a release's processes are given, so that its ledger holds one of everything."""

from types import SimpleNamespace

from tests.waiting import wait_for

from .api import one_call
from .shop import question

SETTLED_TOOLS = ("decline", "crash", "hurry", "catalogue", "reserve", "book", "answer")

_EVERY_OPTION = {
    "instructions": "Be brief. Soyez bref, s'il vous plaît.",
    "model": "scripted",
    "tool_choice": "auto",
    "context": {"user": "ana", "limits": [1, 2.5, None]},
    "conversation_id": "talk",
    "max_iterations": 5,
    "max_tool_calls": 9,
    "max_total_tokens": 10**6,
    "run_timeout": 9000,
    "on_tool_failure": "fail",
    "model_params": {"temperature": 0.25},
    "stream": True,
    "metadata": {"ticket": 7},
}


def _paying(label):
    return question(["pay", {"label": label}])


# By idempotency key, which is also the label of the request's one effect.
KEYED_REQUESTS = {
    "plain": ("/v1/runs", {"input": _paying("plain"), "tools": ["pay"]}),
    '"quoted"': ("/v1/runs", {"input": _paying('"quoted"'), "tools": ["pay"]}),
    "full": ("/v1/runs", {"input": _paying("full"), "tools": ["p*"], **_EVERY_OPTION}),
    "batch": ("/v1/tool-calls", one_call("pay", {"label": "batch"}) | {"context": {"user": "ana"}}),
    "chat": (
        "/v1/chat/completions",
        {"model": "scripted", "messages": [{"role": "user", "content": _paying("chat")}]},
    ),
}
BRANCHS_CALL = one_call("pay", {"label": "branch"})

_BOOKING = {
    "guests": [{"name": "Zoë", "born": "1990-02-28"}, {"name": "Li"}],
    "room": {"size": "large"},
    "arrival": "2031-03-15T14:30:00.250+02:00",
    "price": 119.90,
    "tip": 3,
    "voucher": "12345678-1234-5678-1234-567812345678",
    "extras": ["towel", "cot", "soap"],
    "corner": [3, "4"],
    "notes": {"z": "late", "a": "日本"},
}
# By tool: the arguments, and the run's fields.
DEDUPED_CALLS = {
    "reserve": ({"label": "reserved"}, {"conversation_id": "talk", "context": {"user": "ana"}}),
    "greet": ({"label": "greeted"}, {"context": {"user": "ana"}}),
    "book": (_BOOKING, {"conversation_id": "talk"}),
    "stamp": ({"label": "stamped", "n": 19.99}, {"conversation_id": "talk"}),
}
DOUBTED = {"label": "doubted", "gate": "doubted"}

APPROVAL_QUESTION = question(
    ["pay", {"label": "before approval"}],
    ["refund", {"label": "to approve"}],
    ["pay", {"label": "after approval"}],
)
THINKING_QUESTION = question(["pay", {"label": "before thinking"}], "upgraded")


def write_ended(api, branch, shop):
    """Runs and calls in each way of ending, with their keys, dedupe entries and doubts."""

    def run(*steps, **fields):
        started = api.act("/v1/runs", input=question(*steps), tools=["*"], **fields)
        return api.ended_run(started["id"])["id"]

    paying = ["pay", {"label": "any"}]
    completed = run(paying, ["decline", {}], ["nothing", {}], ["pay", {"lable": 1}], stream=True)
    run(paying, paying, max_iterations=1)
    run(paying, 400)
    run(paying, 500)
    run(["answer", {"label": "direct"}])
    run(["catalogue", {"pages": 20_000}])
    api.ended_call(run(["export", {"label": "background"}]) + ".turn0")
    run(["crash", {}], ["crash", {}], ["crash", {}])

    edited, denied, cancelled = (_awaiting_approval(api, label) for label in ("a", "b", "c"))
    api.act(f"/v1/calls/{edited}/approve", arguments={"label": "edited"}, reason="Less.")
    api.act(f"/v1/calls/{denied}/deny", reason="No.")
    api.act(f"/v1/runs/{cancelled.partition('.')[0]}/cancel")

    late = api.call("hurry", {})["id"]
    api.act(f"/v1/calls/{late}/resolve", happened=True, note="It is in the till.")
    retried = api.call("pay", {"label": "retried"})["id"]
    api.ended_call(api.act(f"/v1/calls/{retried}/retry")["id"])
    doubt = api.start_call("charge", DOUBTED, conversation_id="doubt")
    api.call_when(doubt, progress={"message": "Half done", "fraction": 0.5})
    api.act(f"/v1/calls/{doubt}/cancel")
    api.call_when(doubt, in_doubt=True)
    shop.open_gate("doubted")
    wait_for(lambda: "late_result" in api.get(f"/v1/runs/{doubt.partition('.')[0]}/trace").text)

    paid = api.call("pay", {"label": "paid"}, context={"user": "ana"})["id"]
    deduped = {
        tool: api.call(tool, arguments, **fields)
        for tool, (arguments, fields) in DEDUPED_CALLS.items()
    }
    keyed = {
        key: api.act(path, {"Idempotency-Key": key}, **body)["id"]
        for key, (path, body) in KEYED_REQUESTS.items()
    }
    branchs_run = branch.act("/v1/tool-calls", {"Idempotency-Key": "plain"}, **BRANCHS_CALL)["id"]

    runs = [api.ended_run(run["id"])["id"] for run in api.read("/v1/runs?limit=200")["runs"]]
    return SimpleNamespace(
        runs=runs,
        completed=completed,
        paid=paid,
        doubt=doubt,
        deduped=deduped,
        keyed=keyed,
        branchs_run=branchs_run,
    )


def write_waiting(api):
    """Calls that stay as they are until a person or a worker comes."""
    run = api.act("/v1/runs", input=APPROVAL_QUESTION, tools=["*"], context={"user": "ana"})
    to_approve = api.call_when(f"{run['id']}.turn1", status="awaiting_approval")["id"]
    to_deny = _awaiting_approval(api, "to deny")

    api.act("/v1/tools/ship/pause")
    paused = api.call_when(api.start_call("ship", {"label": "paused"}), waiting_for="limit")["id"]
    api.call("advertise", {"label": "within the rate"})
    over_the_rate = api.start_call("advertise", {"label": "over the rate"})
    api.call_when(over_the_rate, waiting_for="limit")

    steps = question(["pay", {"label": "before the queue"}], ["archive", {"label": "queued"}])
    run = api.act("/v1/runs", input=steps, tools=["*"])
    queued = api.call_when(f"{run['id']}.turn1", status="queued")["id"]

    calls = {
        "to_approve": to_approve,
        "to_deny": to_deny,
        "paused": paused,
        "over_the_rate": over_the_rate,
        "queued": queued,
    }
    return SimpleNamespace(runs=[call.partition(".")[0] for call in calls.values()], **calls)


def write_under_way(api, shop):
    """Work that the release's processes hold when they are killed."""
    engraving = api.start_call("engrave", {"label": "engraving", "gate": "upgraded"})
    looking = api.start_call("look_up", {"label": "looking", "gate": "upgraded"})
    wait_for(lambda: shop.effects("engraving") and shop.effects("looking"))
    held = api.call_when(api.start_call("engrave", {"label": "held"}), waiting_for="limit")["id"]
    thinking = api.act("/v1/runs", input=THINKING_QUESTION, tools=["pay"], **_EVERY_OPTION)["id"]
    wait_for(lambda: shop.turns_asked(THINKING_QUESTION) == [0, 1])
    return SimpleNamespace(engraving=engraving, looking=looking, held=held, thinking=thinking)


def write_owed_webhooks(api, url):
    """Give the ids of two runs, each of which has had a webhook refused once."""
    calls = [api.start_call(t, {"label": "told"}, webhook_url=url) for t in ("pay", "refund")]
    runs = [call.partition(".")[0] for call in calls]
    wait_for(lambda: all("webhook.retrying" in api.get(f"/v1/runs/{r}/trace").text for r in runs))
    return runs


def paths_of_runs(api, runs):
    """The paths of these runs, their traces and their calls."""
    paths = [f"/v1/runs/{run_id}{part}" for run_id in runs for part in ("", "/trace")]
    calls = [call for run_id in runs for call in api.read(f"/v1/runs/{run_id}")["calls"]]
    return paths + [f"/v1/calls/{call['id']}" for call in calls]


def paths_to_compare(api, runs):
    """What to ask both versions about these runs, which do not change by themselves."""
    paths = paths_of_runs(api, runs)
    paths += [f"/v1/runs?status={status}" for status in ("failed", "incomplete", "cancelled")]
    paths += [f"/v1/calls?status={status}" for status in ("denied", "timed_out", "invalid")]
    paths += ["/v1/calls?tool=crash&failed=true", "/v1/calls?error_type=RuntimeError"]
    # A cursor that the release gave out must lead to the same page.
    cursor = api.read("/v1/calls?tool=crash&limit=1")["next"]
    return [*paths, f"/v1/calls?tool=crash&cursor={cursor}"]


def _awaiting_approval(api, label):
    call = api.start_call("refund", {"label": label})
    return api.call_when(call, status="awaiting_approval")["id"]
