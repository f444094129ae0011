"""The promises, as pure functions. Each takes the evidence and yields what breaks it."""

import json
from collections import Counter, defaultdict

from toolrelay.testing.scripted_replies import refusal

from .chats import is_chat, misdelivered, misheard
from .evidence import question_of, since_question
from .plots import CONTEXT, WAYS_WITH_USER
from .repeats import MUST_NOT_RUN, MUST_RUN, Due, cases_in
from .sessions import crossed, out_of_order, unannounced
from .tools import ERRAND_KINDS

RULES = {}

_UNCUT_CHARS = 20_000  # The model gets a cut of a longer result.


def check(evidence):
    """Each rule's title, and its violations."""
    return {title: list(judge(evidence)) for title, judge in RULES.items()}


def rule(title):
    def register(judge):
        RULES[title] = judge
        judge.title = title
        return judge

    return register


@rule("accepted runs lost or stuck")
def lost_runs(evidence):
    runs = {run.id: run for run in evidence.runs}
    for run_id in evidence.vanished.union(*evidence.accepted.values()) - runs.keys():
        yield f"{run_id} was accepted, and is gone"
    for run in evidence.runs:
        # The one failure that faults may cause. No model error lasts long enough for another.
        abandoned = run.error and run.error.type == "orchestrator_lost"
        cancelled = run.status == "cancelled" and run.metadata.get("key") in evidence.cancelled
        if run.status != "completed" and not (abandoned or cancelled):
            yield f"{run.id} is {run.status} ({run.error or run.stop_reason})"
        yield from (f"{call.id} is still {call.status}" for call in run.calls if not call.ended)


@rule("idempotency keys with more than one run")
def repeated_runs(evidence):
    ids = defaultdict(set, {key: set(given) for key, given in evidence.accepted.items()})
    for run in evidence.runs:
        ids[question_of(run)].add(run.id)
    yield from (f"{key} has {sorted(found)}" for key, found in ids.items() if len(found) > 1)


@rule("repeated effects of tools that aren't idempotent")
def repeated_effects(evidence):
    # Outside errands, no label may take effect twice in a conversation. In them, no call may.
    def once(effect):
        return *_deed(effect), effect.tool in ERRAND_KINDS and effect.call_id

    for (tool, _, label, _), effects in _group(evidence.effects, once).items():
        if len(effects) > 1 and not evidence.tools[tool].idempotent:
            yield f"{tool}({label}) took effect in {[effect.call_id for effect in effects]}"


@rule("calls that ran against the rules for repeats")
def forbidden_repeats(evidence):
    for case in cases_in(evidence):
        if case.due in MUST_NOT_RUN and case.ran:
            yield f"{case.call.id} ran after {case.because.call.id}, among the {case.due}"


@rule("new calls that were swallowed")
def swallowed_calls(evidence):
    for case in cases_in(evidence):
        call = case.call
        answered_only = not case.ran or (call.status == "succeeded" and not case.effects)
        stopped = (
            (call.status == "denied" and case.tool.approval)
            or (call.status == "cancelled" and not call.in_doubt)
            or _could_not_be_checked(case)
            or _error_of(call) == "session_lost"
        )
        if case.due in MUST_RUN and call.ended and answered_only and not stopped:
            yield f"{call.id} is {case.due}, and got {call.status}: {call.content!r:.200}"
    runs = {run.id: run for run in evidence.runs}
    for run_id, requests in _group(evidence.requests, lambda request: request.run_id).items():
        if run_id and (len(requests) > 1 or run_id not in runs):
            yield f"{[request.key for request in requests]} have no run of their own in {run_id}"


@rule("repeats with the wrong answer")
def misanswered_repeats(evidence):
    for case in cases_in(evidence):
        # A release answers some in other ways, and runs no errands.
        if case.way and case.due in MUST_NOT_RUN and not (case.ran or _could_not_be_checked(case)):
            call, first = case.call, case.because.call
            is_own = case.way in WAYS_WITH_USER
            is_same = is_own and call.arguments == first.arguments
            if case.due == Due.DONE and is_same:
                right = (call.status, call.result) == ("succeeded", first.result)
            elif case.due == Due.DOUBT and is_own and not case.unplaced:
                right = call.in_doubt
            else:
                shown = not is_own and any(e.receipt in call.content for e in case.because.effects)
                right = _error_of(call) == "already_done" and not shown
            if not right:
                yield f"{call.id} is among the {case.due}, and got {call.content!r:.200}"


@rule("idempotency keys dropped by a repeat, or reused by a new call")
def misplaced_keys(evidence):
    owners = {}
    for case in cases_in(evidence):
        for effect in case.effects if case.key_of else ():
            first, key = case.key_of, effect.idempotency_key
            if key != first.effects[0].idempotency_key:
                yield f"{case.call.id} repeats {first.call.id} under another key"
            elif (owner := owners.setdefault(key, first)) is not first:
                yield f"{case.call.id} is new, and has the key of {owner.call.id}"


@rule("effects under the wrong idempotency key")
def changed_keys(evidence):
    keys = {call.id: call.idempotency_key for call in evidence.calls}
    for effect in evidence.effects:
        if keys.get(effect.call_id, effect.idempotency_key) != effect.idempotency_key:
            yield f"{effect.call_id} ran under {effect.idempotency_key}"


@rule("effects without approval")
def unapproved_effects(evidence):
    for effect in evidence.effects:
        approved_at = evidence.approvals.get(effect.call_id, float("inf"))
        if evidence.tools[effect.tool].approval and effect.at < approved_at:
            yield f"{effect.call_id} took effect before anyone approved it"


@rule("effects with no result and no in_doubt")
def hidden_effects(evidence):
    calls = {call.id: call for call in evidence.calls}
    for effect in evidence.effects:
        call = calls.get(effect.call_id)
        if call is None:
            yield f"{effect.call_id} took effect, and is in no run"
        elif not evidence.tools[effect.tool].idempotent:
            recorded = call.status == "succeeded" and call.result == effect.result
            failed = call.status == "failed" and effect.ending in ("raise", "unreadable")
            if not (recorded or failed or call.in_doubt):
                yield f"{call.id} took effect, and is {call.status} with {call.result!r:.80}"


@rule("results that are not their call's")
def wrong_results(evidence):
    effects = {effect.result: effect for effect in evidence.effects}
    for run in evidence.runs:
        for call in run.calls:
            if call.status == "succeeded" and not call.child_run_id:
                effect = effects.get(call.result)
                where = CONTEXT["conversation"] if call.tool in ERRAND_KINDS else None
                deed = (call.tool, where or run.conversation_id, call.arguments["label"])
                maker = call.duplicate_of or call.id
                if call.cached and effect and evidence.tools[call.tool].cache:
                    maker = effect.call_id  # Each conversation has its own context.
                if not effect or (_deed(effect), effect.call_id) != (deed, maker):
                    yield f"{call.id} has the result {call.result!r:.80}, of {effect}"
                elif not _is_content_of(_without_note(call), call.result):
                    yield f"{call.id} gives the model {call.content!r:.80}"


@rule("cached results that are stale, or of no success")
def wrong_hits(evidence):
    made = {c.result: c for c in evidence.calls if c.status == "succeeded" and not c.cached}
    for call in evidence.calls:
        if call.cached:
            first, cache = made.get(call.result), evidence.tools[call.tool].cache
            if not (cache and first) or call.attempts:
                yield f"{call.id} is a hit, with {call.result!r:.80}"
            elif (call.created_at - first.ended_at).total_seconds() > cache.seconds:
                yield f"{call.id} got the result of {first.id} too late"


@rule("acknowledged completions that were lost")
def lost_completions(evidence):
    calls = {call.id: call for call in evidence.calls}
    for call_id, result in evidence.reports.items():
        events = evidence.traces.get(call_id.partition(".")[0], ())
        late = [e.content for e in _of_type(events, "call.late_result") if e.call_id == call_id]
        kept = [getattr(calls.get(call_id), "result", None), *late].count(result)
        if kept != 1:
            yield f"{call_id} has kept its job's report {kept} times"


@rule("calls without exactly their own sub-agent")
def wrong_children(evidence):
    children = {run.id: run for run in evidence.runs if run.parent_run_id}
    for call in evidence.calls:
        if call.child_run_id or (evidence.tools[call.tool].agent and call.status == "succeeded"):
            child = children.pop(call.child_run_id, None)
            if not child or (child.parent_run_id, child.title) != (
                call.run_id,
                call.arguments["task"],
            ):
                yield f"{call.id} has the sub-agent {child and child.id}"
            elif call.status == "succeeded" and call.result != child.output:
                yield f"{call.id} has another result than {child.id}"
    yield from (f"{id} works for no call" for id in children)


def _without_note(call):
    """The model is told, in a first paragraph, that a call was a repeat."""
    return call.content.split("\n\n", 1)[-1] if call.duplicate_of else call.content


def _is_content_of(content, result):
    return content == result if len(result) <= _UNCUT_CHARS else content[:1000] == result[:1000]


@rule("calls not finished exactly once in the trace")
def broken_traces(evidence):
    for run in evidence.runs:
        events = evidence.traces[run.id]
        if [event.id for event in events] != list(range(1, len(events) + 1)):
            yield f"{run.id} has a gap or a repeat in its event ids"
        if (count := len(_of_type(events, "run.finished"))) != run.ended:
            yield f"{run.id} finished {count} times"
        finishes = _group(_of_type(events, "call.finished"), lambda event: event.call_id)
        starts = Counter(event.call_id for event in _of_type(events, "call.started"))
        for call in run.calls:
            statuses = [event.status for event in finishes[call.id]]
            if statuses != [call.status] * call.ended:
                yield f"{call.id} is {call.status}, and finished as {statuses}"
            if starts[call.id] != len(call.attempts):
                yield f"{call.id} has {len(call.attempts)} attempts and {starts[call.id]} starts"


@rule("invalid transcripts")
def invalid_transcripts(evidence):
    asks = _group(evidence.asks, lambda ask: ask.key)
    for run in evidence.runs:
        is_judged_here = run.ended and run.model and not is_chat(run)
        if is_judged_here and (flaw := _flaw_in_transcript(run, asks[question_of(run)])):
            yield f"{run.id}: {flaw}"


def _flaw_in_transcript(run, asks):
    if flaw := refusal({"messages": run.messages}):
        return flaw
    own = since_question(run.messages)
    answers = [message for message in own if message["role"] == "tool"]
    if [answer["tool_call_id"] for answer in answers] != [call.tool_call_id for call in run.calls]:
        return "its tool messages are not those of its calls"
    for answer, call in zip(answers, run.calls, strict=True):
        text = answer["content"]
        if not (call.id in text if call.background else text == call.content):
            return f"{call.tool_call_id} is answered with {text!r}"

    replies = {(ask.turn, ask.reply) for ask in asks}
    turns = [message for message in own if message["role"] == "assistant"]
    for turn, message in enumerate(turns):
        texts = [call["id"] for call in message.get("tool_calls", ())] or [message["content"]]
        marks = {(turn, text.partition("-")[0]) for text in texts}
        if len(marks) != 1 or not marks <= replies:
            return f"turn {turn + 1} is not a reply that the model gave in that turn"
    for ask in asks:
        if _gist(ask.messages) != _gist(run.messages[: len(ask.messages)]):
            return f"in turn {ask.turn + 1} the model was shown another history"
    return None


@rule("messages not answered exactly once")
def lost_messages(evidence):
    yield from misheard(evidence)


@rule("results of detached calls not delivered exactly once")
def lost_late_results(evidence):
    yield from misdelivered(evidence)


@rule("committed model turns requested again")
def repeated_turns(evidence):
    for run in evidence.runs:
        committed = set()
        for event in evidence.traces[run.id]:
            if event.type in ("model.requested", "model.responded"):
                if event.iteration in committed:
                    yield f"{run.id} has {event.type} after turn {event.iteration} was committed"
                if event.type == "model.responded":
                    committed.add(event.iteration)
    for ask, committed_at in late_asks(evidence):
        # Nothing can recall a request from an orchestrator that stalled just before sending it.
        # The proxy must have seen that stall, from before the commit until about the request.
        if not any(
            silence.start < committed_at and ask.at < silence.end + evidence.lease
            for silence in evidence.silences.get(ask.orchestrator, ())
        ):
            yield f"{ask.orchestrator} asked for turn {ask.turn + 1} of {ask.key} after its commit"


def late_asks(evidence):
    """The requests that reached the model after their turn's commit, each with that time."""
    commits = {
        (question_of(run), event.iteration - 1): event.at.timestamp()
        for run in evidence.runs
        for event in _of_type(evidence.traces[run.id], "model.responded")
    }
    for ask in evidence.asks:
        committed_at = commits.get((ask.key, ask.turn), float("inf"))
        if ask.at > committed_at + 0.001:  # The ledger rounds down to the millisecond.
            yield ask, committed_at


@rule("healthy calls taken for lost")
def false_losses(evidence):
    lease = evidence.lease
    for call in evidence.calls:
        if call.error and call.error.type == "queue_timeout":
            yield f"{call.id} never reached a worker"
        for attempt in call.attempts:
            if attempt.error_type != "worker_lost":
                continue
            at = attempt.ended_at.timestamp()
            silences = evidence.silences.get(attempt.worker, ())
            if any(outage.start < at < outage.end + lease - 0.001 for outage in evidence.outages):
                yield f"{call.id} was revoked within a lease of an outage of Redis"
            elif not any(silence.overlap(at - lease, at) >= lease / 3 for silence in silences):
                yield f"{call.id} was revoked while {attempt.worker} was in touch with Redis"


@rule("calls lost on a worker that no fault hit")
def unprovoked_losses(evidence):
    for call in evidence.calls:
        # An idempotent call hides a lost attempt behind its next one, so look at each attempt.
        for attempt in call.attempts:
            if attempt.outcome == "lost":
                began, ended = attempt.started_at.timestamp(), attempt.ended_at.timestamp()
                hits = evidence.hits.get(attempt.worker, ())
                if not any(hit.overlap(began, ended + 0.001) >= 0 for hit in hits):
                    yield f"{call.id} was lost on {attempt.worker} as {attempt.error_type}"


@rule("starts past max_concurrency")
def broken_caps(evidence):
    # A stalled worker's tool may outlast its permit, so this counts those that kept their leases.
    results = {call.result for call in evidence.calls if call.status == "succeeded"}
    kept = [effect for effect in evidence.effects if effect.result in results]
    for tool, effects in _group(kept, lambda effect: effect.tool).items():
        if cap := evidence.tools[tool].max_concurrency:
            for effect in effects:
                running = sum(other.at <= effect.at < other.until for other in effects)
                if running > cap:
                    yield f"{effect.call_id} made {running} of {tool} at once"
    shared = [effect for effect in kept if evidence.tools[effect.tool].limit]
    for effects in _group(shared, lambda effect: evidence.tools[effect.tool].limit.name).values():
        limit = evidence.tools[effects[0].tool].limit
        for effect in effects:
            running = sum(other.at <= effect.at < other.until for other in effects)
            if running > limit.max_concurrency:
                yield f"{effect.call_id} made {running} under {limit.name} at once"


@rule("sessions that crossed between conversations or workers")
def crossed_sessions(evidence):
    yield from crossed(evidence)


@rule("calls of a session that ran out of order")
def disordered_sessions(evidence):
    yield from out_of_order(evidence)


@rule("sessions swapped in silence")
def swapped_sessions(evidence):
    yield from unannounced(evidence)


@rule("attempts that did not go on from their call's checkpoint")
def lost_checkpoints(evidence):
    calls = {call.id: call for call in evidence.calls}
    saving = [effect for effect in evidence.effects if effect.tool.startswith("survey")]
    for id, effects in _group(saving, lambda effect: effect.call_id).items():
        endings = dict(enumerate((a.error_type for a in getattr(calls.get(id), "attempts", ())), 1))
        at_least = (0, 0)
        for effect in sorted(effects, key=lambda effect: effect.attempt):
            resumed = effect.resumed or {"call_id": id, "attempt": 0, "step": 0}
            start = resumed["attempt"], resumed["step"]
            if resumed["call_id"] != id or not at_least <= start < (effect.attempt, 0):
                yield f"attempt {effect.attempt} of {id} started from {effect.resumed}"
            # An attempt saves before its effect, and a worker that drains stores what was saved.
            was_drained = endings.get(effect.attempt) == "worker_shutdown"
            at_least = (effect.attempt, start[1]) if was_drained else start


@rule("calls that a drain left with no attempt")
def drained_attempts(evidence):
    for call in evidence.calls:
        if evidence.tools[call.tool].idempotent and _error_of(call) == "worker_shutdown":
            yield f"{call.id} ended after {len(call.attempts)} attempts"


@rule("runs that differ from what their caller was told")
def changed_runs(evidence):
    runs = {run.id: run for run in evidence.runs}
    for told in evidence.told:
        if run := runs.get(told.id):
            # A background call may have gone on since, and a release sends fewer fields.
            calls = {call.id: call for call in run.calls}
            changed = _changed(told, run) - {"calls", "awaiting"}
            for call in told.calls:
                changed |= _changed(call, calls.get(call.id)) if call.ended else set()
            if changed:
                yield f"{run.id} has changed: {', '.join(sorted(changed))}"


def _changed(before, after):
    now = after.model_dump() if after else {}
    return {
        n for n, was in before.model_dump().items() if was != now.get(n)
    } & before.model_fields_set


@rule("runs left out of the archive")
def unarchived_runs(evidence):
    for run in evidence.runs:
        is_open = any(call.in_doubt for call in run.calls)
        if run.id in (evidence.in_redis or ()) and not is_open:
            yield f"{run.id} is still in Redis"


@rule("usage totals that differ from the runs")
def wrong_usage(evidence):
    counted, reported, rounding = Counter(), Counter(), Counter()
    for run in evidence.runs if evidence.usage is not None else ():
        counted[run.customer, None, "runs"] += 1
        if not run.parent_run_id:  # A run's usage has that of its sub-agents.
            counted[run.customer, None, "total_tokens"] += run.usage.total_tokens
        for call in run.calls:
            counted[run.customer, call.tool, "calls"] += 1
            for attempt in call.attempts:
                took = (attempt.ended_at or attempt.started_at) - attempt.started_at
                key, shared_by = (run.customer, call.tool, "ms"), attempt.batch_size or 1
                counted[key] += round(took.total_seconds() * 1000 / shared_by)
                rounding[key] += shared_by > 1  # A share of a batch is in whole milliseconds.
    for totals, rows in ((reported, evidence.usage or ()), (counted, evidence.earlier_usage)):
        for row in rows:
            for name in ("runs", "total_tokens", "calls"):
                totals[row.customer, row.tool, name] += getattr(row, name)
            totals[row.customer, row.tool, "ms"] += round(row.tool_seconds * 1000)
    for key in (counted - reported) + (reported - counted):
        if abs(reported[key] - counted[key]) > rounding[key]:
            yield f"{key} is {reported[key]}, and the runs have {counted[key]}"


@rule("keys of ended runs without an expiry")
def leaks(evidence):
    yield from evidence.leaked_keys


@rule("crashes and internal errors")
def crashes(evidence):
    yield from evidence.crashes


def _could_not_be_checked(case):
    return case.unplaced and case.tool.dedupe and _error_of(case.call) == "history_unavailable"


def _error_of(call):
    return call.error and call.error.type


def _deed(effect):
    return effect.tool, effect.conversation, effect.label


def _gist(messages):
    return [
        (m["role"], m.get("content") or None, m.get("tool_call_id"), list(_calls_in(m)))
        for m in messages
    ]


def _calls_in(message):
    """Anthropic's API carries arguments as an object, so their spacing is not kept."""
    for call in message.get("tool_calls") or ():
        yield call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])


def _of_type(events, kind):
    return [event for event in events if event.type == kind]


def _group(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
