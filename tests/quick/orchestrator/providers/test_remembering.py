"""What one request's refusal may teach about other requests."""

import itertools
from dataclasses import replace

import pytest

from tests.quick.orchestrator.providers.test_mendings import (
    BROKEN,
    CASES,
    SMALL,
    USER,
    has,
    images_in,
    showing,
    with_params,
)
from tests.quick.orchestrator.providers.wire import Picky, question
from toolrelay.orchestrator.providers.mending.memory import Scope
from toolrelay.orchestrator.providers.mending.table import MENDINGS


def linking(url, role="user", **changes):
    link = {"type": "image_url", "image_url": {"url": url}}
    return question(messages=[{"role": role, "content": [link]}, USER], **changes)


def test_a_refusal_that_quotes_one_tenant_in_another_spelling_blinds_no_other():
    url = "http://127.0.0.1:9/not%20a%20vision%20model"
    server = Picky(lambda body: has(url)(body) and "Cannot download /not a vision model")
    server.ask(linking(url, tenant="a"), showing(SMALL[0], tenant="b"))
    assert [images_in(body) for body in server.taken] == [0, 1]


def test_one_tenant_cannot_have_the_provider_store_what_others_send():
    server = Picky(
        lambda body: body.get("store") == "no" and "Unexpected token for 'store'", "responses"
    )
    server.ask(question(params={"store": "no"}, tenant="a"), question(tenant="b"))
    assert server.taken[-1]["store"] is False


def test_a_mending_that_takes_nothing_out_is_learnt_once_for_all_tenants():
    case = next(case for case in CASES if case.row == "other call ids")
    server = Picky(lambda body: case.refuses(body) and case.said)
    outcomes = server.ask(*(replace(case.prompt, tenant=tenant) for tenant in "ab"))
    assert [refusals for _, refusals in outcomes] == [1, 0]
    assert {row.name for row in MENDINGS if row.scope is Scope.MODEL} == {
        *("unsigned calls", "calls without reasoning", "other call ids", "an argument's name"),
        *("a user's message after a tool's", "the developer role"),
    }


def test_a_limit_on_the_context_is_learnt_for_one_tenant():
    async def limits(models):
        model = models.get("m")
        model.learn_limit("a", 2048)
        model.learn_limit("a", 4096)
        return [model.context_tokens(tenant) for tenant in "ab"]

    assert Picky(lambda _: None).use(limits) == [2048, None]


def test_a_field_with_one_bad_value_is_still_sent_with_another():
    said = "Unsupported value: 'verbosity' does not support 'low' with this model."
    server = Picky(lambda body: body.get("verbosity") == "low" and said)
    outcomes = server.ask(*(with_params(verbosity=each) for each in ("low", "medium", "low")))
    assert [body.get("verbosity") for body in server.taken] == [None, "medium", None]
    assert [refusals for _, refusals in outcomes] == [1, 0, 0]


def test_one_bad_name_in_a_history_leaves_the_names_in_others():
    said = "Invalid 'messages[0].name': string does not match pattern."
    server = Picky(lambda body: has("Ana M")(body) and said)
    names = ("Ana M", "bo")
    server.ask(*(question(messages=[USER | {"name": n}], conversation=n) for n in names))
    assert [body["messages"][0].get("name") for body in server.taken] == [None, "bo"]


def test_a_cap_that_was_too_high_for_one_long_prompt_holds_for_others():
    said = "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 1500 `inputs` tokens"
    server = Picky(lambda body: has("Long")(body) and body["max_tokens"] > 2596 and said)
    long = question(messages=[USER | {"content": "Long"}], params={"max_tokens": 3000})
    server.ask(long, with_params(max_tokens=3000))
    assert [body["max_tokens"] for body in server.taken] == [1500, 3000]


def test_an_image_in_a_system_message_does_not_make_the_model_blind():
    def objects(body):
        first = body["messages"][0]
        is_misplaced = first["role"] == "system" and not isinstance(first["content"], str)
        return is_misplaced and "messages[0].content must be a string"

    server = Picky(objects)
    server.ask(linking("http://127.0.0.1:9/a.png", "system", conversation="a"), showing(SMALL[0]))
    assert [images_in(body) for body in server.taken] == [0, 1]


def test_a_mending_that_did_not_help_is_undone_though_each_refusal_has_its_own_id():
    ids = itertools.count(202612310553290000)
    said = "Unsupported image, whatever its 'seed' (request id: {}aBc)"
    server = Picky(lambda body: has(BROKEN)(body) and said.format(next(ids)))
    server.ask(showing(BROKEN, params={"seed": 1}), with_params(seed=1))
    assert ["seed" in body for body in server.taken] == [True, True]


@pytest.mark.parametrize(
    "words", ["my credit balance", "an invalid API key", "the context window", "content filtering"]
)
def test_a_prompt_that_a_refusal_quotes_is_not_read_as_its_cause(words):
    detail = [{"loc": ["body", "seed"], "msg": "Extra inputs are not permitted", "input": words}]
    server = Picky(lambda body: "seed" in body and {"detail": detail}, status=422)
    [(reply, refusals)] = server.ask(with_params(seed=1))
    assert (reply.text, refusals) == ("Done.", 1)
