"""An unchanged OpenAI client retries by itself, and must not start the work twice."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai as sdk
import pytest

from tests.quick.orchestrator.http.integrations.scene import OWNER, Balancer
from tests.waiting import wait_for
from toolrelay.testing import RawReply, ToolCall


@pytest.fixture
def sending(asking, parcel):
    return asking(ToolCall("send", parcel.arguments), "Sent.")


@pytest.fixture
def balancer(stack):
    with Balancer(*(each.url for each in stack.orchestrators[:2])) as balancer:
        yield balancer


@pytest.fixture
def ask(parcel):
    """Send a request from another thread."""

    def create(url, request, options):
        with sdk.OpenAI(base_url=f"{url}/v1", api_key=OWNER, **options) as client:
            return client.chat.completions.with_raw_response.create(**request)

    with ThreadPoolExecutor() as pool:
        yield lambda url, request, **options: pool.submit(create, url, request, options)
        parcel.let_through()


def retried_answer(future):
    response = future.result()
    assert response.retries_taken > 0
    completion = response.parse()
    assert completion.choices[0].message.content == "Sent."
    return completion


def runs_of(stack, request):
    question = request["messages"][0]["content"]
    return [run for run in stack.client.runs().runs if run.title == question]


def test_retries_after_timeouts_join_the_first_run(stack, balancer, ask, sending, parcel):
    answer = ask(balancer.url, sending, timeout=1, max_retries=20)
    wait_for(lambda: balancer.connections >= 3 and parcel.marks)
    parcel.let_through()
    assert [retried_answer(answer).id] == [run.id for run in runs_of(stack, sending)]
    assert parcel.marks == 1


def test_a_retry_after_a_lost_answer_is_told_which_run_has_it(
    stack, balancer, ask, sending, parcel
):
    balancer.answers_to_lose = 1
    parcel.let_through()
    with pytest.raises(sdk.ConflictError) as raised:
        ask(balancer.url, sending).result()
    assert stack.client.get_run(raised.value.request_id).output == "Sent."
    assert parcel.marks == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("lost", [1, 2])
def test_a_second_request_whose_first_tries_are_lost_does_not_get_the_first_answer(
    stack, openai, sending, parcel, stream, lost
):
    parcel.let_through()
    request, tries = {**sending, "stream": stream}, []

    def send():
        reply = openai.chat.completions.create(**request)
        return [*reply][-1].id if stream else reply.id

    def lose(sent):
        tries.append(sent)
        if len(tries) <= lost:
            raise httpx2.ConnectError("Lost on its way.")

    first = send()
    with sdk.DefaultHttpxClient(event_hooks={"request": [lose]}) as http:
        unlucky = openai.with_options(http_client=http, max_retries=5)
        with pytest.raises(sdk.ConflictError, match=first) as raised:
            unlucky.chat.completions.create(**request)
    assert (raised.value.code, len(tries), parcel.marks) == ("already_answered", lost + 1, 1)
    assert raised.value.response.headers["X-Toolrelay-Run-Id"] == first
    assert (send() != first, parcel.marks) == (True, 2)


def test_identical_requests_are_two_runs_even_when_both_are_retried(balancer, ask, sending, parcel):
    answers = [ask(balancer.url, sending) for _ in range(2)]
    wait_for(lambda: parcel.marks == 2)
    balancer.cut()
    parcel.let_through()
    assert len({retried_answer(answer).id for answer in answers}) == 2
    assert parcel.marks == 2


def test_a_retry_passes_over_an_identical_request_that_was_answered(
    stack, balancer, ask, asking, parcel
):
    first_turns = iter([ToolCall("send", parcel.arguments), "No need."])
    request = asking(lambda _: next(first_turns), "Sent.")
    slow = ask(balancer.url, request)
    wait_for(lambda: parcel.marks)
    assert ask(stack.url, request).result().parse().choices[0].message.content == "No need."
    balancer.cut()
    parcel.let_through()
    retried_answer(slow)


def test_the_same_request_asked_again_is_another_run(openai, sending, parcel):
    parcel.let_through()
    assert len({openai.chat.completions.create(**sending).id for _ in range(2)}) == 2
    assert parcel.marks == 2


def test_a_retry_finds_its_run_on_another_orchestrator(stack, ask, sending, parcel):
    doomed = stack.start_orchestrator()
    with Balancer(doomed.url, stack.url) as balancer:
        answer = ask(balancer.url, sending)
        wait_for(lambda: parcel.marks)
        doomed.signal(signal.SIGKILL)
        doomed.wait()
        parcel.let_through()
        retried_answer(answer)
    assert parcel.marks == 1


def test_a_first_try_that_arrives_after_its_retry_starts_nothing(stack, ask, sending, parcel):
    frozen = stack.orchestrators[1]
    parcel.let_through()
    frozen.signal(signal.SIGSTOP)
    try:
        with Balancer(frozen.url, stack.url) as balancer:
            retried_answer(ask(balancer.url, sending, timeout=2, max_retries=20))
    finally:
        frozen.signal(signal.SIGCONT)
    # Behind the stale try, in the same process.
    deliberate = ask(frozen.url, sending).result()
    assert deliberate.retries_taken == 0
    assert len(runs_of(stack, sending)) == parcel.marks == 2


def test_a_failed_run_is_not_retried(stack, openai, asking, parcel):
    parcel.let_through()
    refusal = RawReply({"error": {"message": "Bad key."}}, status=401)
    request = asking(ToolCall("send", parcel.arguments), refusal)
    with pytest.raises(sdk.InternalServerError) as raised:
        openai.chat.completions.create(**request)
    assert raised.value.code == "model_unauthorized"
    assert raised.value.request.headers["x-stainless-retry-count"] == "0"
    assert parcel.marks == 1


def test_a_run_outlives_its_client_and_an_idempotency_key_gets_it_back(
    stack, openai, sending, parcel
):
    key = {"Idempotency-Key": "order-17"}
    with openai.chat.completions.create(**sending, stream=True, extra_headers=key) as stream:
        run_id = next(stream).id
    parcel.let_through()
    assert stack.client.wait(run_id).output == "Sent."

    chunks = list(openai.chat.completions.create(**sending, stream=True, extra_headers=key))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Sent."
    assert (chunks[0].id, parcel.marks) == (run_id, 1)
    with pytest.raises(sdk.BadRequestError) as raised:
        openai.chat.completions.create(**sending, seed=1, extra_headers=key)
    assert raised.value.code == "idempotency_key_reused"


def test_a_stream_outlasts_a_restart_of_redis(stack, openai, asking):
    request = asking(ToolCall("refund", {"cents": 5}), "Refunded.")
    stream = openai.chat.completions.create(**request, stream=True)
    [call] = stack.client.wait(next(stream).id).calls
    stack.redis.kill()
    stack.redis.start()
    stack.client.approve(call.id)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == "Refunded."


def test_without_a_default_model_those_of_the_server_are_listed(stack):
    plain = stack.start_orchestrator(env={"TOOLRELAY_MODEL": ""})
    with sdk.OpenAI(base_url=f"{plain.url}/v1", api_key=OWNER) as client:
        assert [model.id for model in client.models.list()] == ["scripted"]
    plain.stop()
