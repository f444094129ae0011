"""Signing in, and what each key may then see and do."""

import html
import re

import httpx2
import pytest
from playwright.sync_api import expect

from toolrelay import Client
from toolrelay.orchestrator.http.dashboard.routes import calls, customers, fleet, monitoring, runs

KEYS = {
    "operator": ("ops", ["operate"]),
    "app": ("shop", ["run"]),
    "clerk": ("shop", ["approve"]),
    "rival": ("rival", ["run", "approve"]),
}
# The scopes that open each route, which are those of its twin in the API. Others take any key.
NEEDS = {
    "GET /tools/{name}": {"operate"},
    "GET /tools/{name}/retry": {"operate"},
    "POST /tools/{name}/retry": {"operate"},
    "GET /alerts": {"operate"},
    "POST /alerts/test": {"operate"},
    "GET /errors": {"operate"},
    "GET /errors/{group_id}": {"operate"},
    "POST /erasures": {"erase"},
    "GET /erasures/{erasure_id}": {"erase"},
    "GET /runs/new": {"run"},
    "POST /runs": {"run"},
    "GET /runs/{run_id}/turns/{iteration}": {"run", "operate"},
    "POST /runs/{run_id}/messages": {"run"},
    "POST /runs/{run_id}/turns/{iteration}/fork": {"run"},
    "POST /runs/{run_id}/cancel": {"run", "operate"},
    "POST /calls/{call_id}/cancel": {"run", "operate"},
    "POST /calls/{call_id}/approve": {"approve"},
    "POST /calls/{call_id}/deny": {"approve"},
    "POST /calls/{call_id}/answer": {"run", "approve"},
    "POST /calls/{call_id}/complete": {"run", "operate"},
    "POST /calls/{call_id}/retry": {"operate"},
    "POST /calls/{call_id}/resolve": {"operate"},
    "POST /tools/{name}/pause": {"operate"},
    "POST /workers/{name}/drain": {"operate"},
    "GET /workers": {"operate"},
    "POST /workers/{name}/readmit": {"operate"},
    "POST /builds/{name}/promote": {"operate"},
    "POST /builds/{name}/withdraw": {"operate"},
    "POST /tools/{name}/resume": {"operate"},
}
ROUTES = [
    f"{method} {route.path}"
    for module in (calls, customers, fleet, monitoring, runs)
    for route in module.router.routes
    for method in route.methods
]
FORM = {
    "input": "Hello",
    "once": "1",
    "happened": "true",
    "since": "2026-01-01T00:00Z",
    "until": "2026-01-02T00:00Z",
}
FORM |= {"answer": "yes", "text": "done"}


def secret(name):
    return f"{name}-0123456789abcdef"


def write_keys(path, names):
    path.write_text(
        "".join(
            f'[[keys]]\nname = "{name}"\nkey = "{secret(name)}"\n'
            f'tenant = "{KEYS[name][0]}"\nscopes = {KEYS[name][1]}\n'
            for name in names
        )
    )
    return {"TOOLRELAY_KEYS_FILE": str(path)}


@pytest.fixture(scope="module")
def stack_env(tmp_path_factory):
    return write_keys(tmp_path_factory.mktemp("keys") / "keys.toml", KEYS)


@pytest.fixture(scope="module")
def visitors(stack):
    """For each key, and for nobody, what sends requests as the dashboard's own pages do."""
    visitors = {
        name: httpx2.Client(base_url=stack.url, headers={"Origin": stack.url}, timeout=60)
        for name in [*KEYS, "nobody"]
    }
    for name in KEYS:
        assert visitors[name].post("/sign-in", data={"key": secret(name)}).status_code == 303
    yield visitors
    for visitor in visitors.values():
        visitor.close()


@pytest.fixture(scope="module")
def app(stack):
    with Client(stack.url, api_key=secret("app")) as client:
        yield client


@pytest.fixture(scope="module")
def failed(ask, app):
    return ask(["look_up", {"sku": "broken"}], client=app).calls[0]


def send(visitor, route, call=None, **options):
    method, path = route.split()
    ids = {"run_id": call.run_id, "call_id": call.id} if call else {"run_id": "r", "call_id": "c"}
    form = FORM if method == "POST" else None
    return visitor.request(
        method,
        path.format(name="none", iteration=1, file_id="f", erasure_id="e", group_id="g", **ids),
        data=form,
        **options,
    )


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_needs_a_key_with_its_scope(visitors, route):
    refused = send(visitors["nobody"], route)
    assert refused.status_code == 401
    assert 'action="/sign-in"' in refused.text
    for name, (_, scopes) in KEYS.items():
        allowed = route not in NEEDS or bool(NEEDS[route] & set(scopes))
        response = send(visitors[name], route)
        assert response.status_code in ((200, 303, 404, 409, 422) if allowed else (403,)), name


@pytest.mark.parametrize("route", [route for route in ROUTES if "_id}" in route])
def test_another_tenants_run_or_call_is_not_found(visitors, failed, route):
    expected = 403 if NEEDS.get(route) in ({"operate"}, {"erase"}) else 404
    assert send(visitors["rival"], route, failed).status_code == expected


def test_lists_and_searches_hold_only_the_tenants_own_records(visitors, ask, app):
    run = ask(["refund", {"order": "ours"}], ["charge", {}, "only_ours"], client=app)
    for path in ("/", "/runs", "/calls", "/inbox"):
        assert run.id in visitors["clerk"].get(path).text
        assert run.id not in visitors["rival"].get(path).text
    for wanted in (run.id, run.calls[0].id, "only_ours"):
        assert run.id in visitors["clerk"].get("/search", params={"q": wanted}).headers["location"]
        assert "Nothing has this id" in visitors["rival"].get("/search", params={"q": wanted}).text


def test_tracebacks_and_fleet_figures_are_for_operators(visitors, stack, failed):
    for path, private in ((f"/calls/{failed.id}", "shop.py"), ("/", stack.workers[0].name)):
        assert private in visitors["operator"].get(path).text
        assert private not in visitors["app"].get(path).text


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "https://elsewhere.example", "Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_a_form_from_anywhere_else_does_nothing(visitors, stack, ask, app, headers):
    (call,) = ask(["refund", {"order": "forged"}], client=app).calls
    for path in (f"/calls/{call.id}/approve", "/sign-in", "/sign-out"):
        response = httpx2.post(
            stack.url + path,
            data={"key": secret("rival")},
            headers=headers,
            cookies=visitors["clerk"].cookies,
        )
        assert response.status_code == 403
        assert "set-cookie" not in response.headers
    assert app.get_call(call.id).status == "awaiting_approval"


def test_the_cookie_is_guarded_holds_no_key_and_does_not_open_the_api(visitors, stack):
    proxied = {"Origin": "https://relay.example", "Sec-Fetch-Site": "same-origin"}
    response = httpx2.post(f"{stack.url}/sign-in", data={"key": secret("app")}, headers=proxied)
    cookie = response.headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(cookie.split("; "))
    assert secret("app") not in cookie
    assert visitors["app"].get("/v1/runs").status_code == 401


def test_a_cookie_works_on_any_orchestrator_that_still_has_its_key(visitors, stack, tmp_path):
    other = stack.start_orchestrator(env=write_keys(tmp_path / "keys.toml", ["app"]))
    assert visitors["app"].get(other.url).status_code == 200
    assert visitors["clerk"].get(other.url).status_code == 401


@pytest.mark.parametrize("back", ["//elsewhere.example", "/\\x", "https://x.example", "/\t/x"])
def test_signing_in_never_leads_off_the_site(visitors, back):
    response = visitors["app"].post("/sign-in", data={"key": secret("app"), "back": back})
    assert response.headers["location"] == "/"


@pytest.mark.parametrize(
    "address",
    ["/runs?cursor=", "/calls?cursor=", "/audit?cursor=", "/inbox?doubts=", "/inbox?approvals="],
)
def test_a_damaged_cursor_is_refused(visitors, address):
    assert visitors["operator"].get(f"{address}17x").status_code == 422
    assert visitors["operator"].get(f"{address}{10**15}").status_code == 200


def test_a_form_sent_twice_starts_one_run_and_an_edited_one_another(visitors):
    form = {"once": "twice", "input": '[["whoami", {}]]', "tools": ["whoami"]}
    first, second, edited = (
        visitors["app"].post("/runs", data=data).headers["location"]
        for data in (form, form, {**form, "context": '{"a": 1}'})
    )
    assert first == second != edited


def test_an_untouched_form_approves_without_an_edit_and_a_late_denial_is_told(visitors, ask, app):
    (call,) = ask(["refund", {"order": "plain"}], client=app).calls
    clerk, path = visitors["clerk"], f"/calls/{call.id}"
    text = clerk.get(path).text
    form = {
        "shown": re.search(r'name="shown" value="(\w+)"', text)[1],
        "arguments": html.unescape(re.search(r"<textarea[^>]*>([^<]*)", text)[1]),
    }
    assert clerk.post(f"{path}/approve", data={**form, "arguments": ""}).status_code == 422
    assert [clerk.post(f"{path}/approve", data=form).status_code for _ in "12"] == [303, 303]
    (decided,) = (event for event in app.trace(call.run_id) if event.type == "call.decided")
    assert decided.details["by"] == "clerk"
    assert "edited" not in decided.details

    late = clerk.post(f"{path}/deny")
    assert (late.status_code, "already decided by the key clerk" in late.text) == (409, True)


def test_a_run_is_cancelled_from_its_page(visitors, ask, app):
    run = ask(["refund", {"order": "never"}], client=app)
    page = visitors["app"].post(f"/runs/{run.id}/cancel", follow_redirects=True)
    assert "Cancel run" not in page.text
    assert app.get_run(run.id).status == "cancelled"


def test_older_calls_are_a_page_away_under_the_same_filter(visitors, ask, app):
    run = ask(*(["echo", {"text": str(n)}] for n in range(55)), client=app)
    first = visitors["app"].get("/calls", params={"tool": "echo", "status": ""}).text
    older = html.unescape(re.search(r'rel="next" href="([^"]+)"', first)[1])
    listed = re.findall(r'id="row-([^"]+)"', first + visitors["app"].get(older).text)
    assert sorted(listed) == sorted(call.id for call in run.calls)


@pytest.mark.parametrize(
    ("path", "status"),
    [("/nowhere", 404), ("/runs/run_0", 404), ("/tools/none", 404), ("/?window=0", 422)],
)
def test_a_browser_gets_its_errors_as_pages(visitors, path, status):
    response = visitors["operator"].get(path, headers={"Accept": "text/html"})
    assert response.status_code == status
    assert response.headers["content-type"].startswith("text/html")
    assert "default-src 'none'" in response.headers["content-security-policy"]


def test_no_page_is_in_the_openapi_document(visitors):
    paths = visitors["nobody"].get("/openapi.json").json()["paths"]
    assert "/v1/runs" in paths
    assert not {"/sign-in", *(route.split()[1] for route in ROUTES)} & set(paths)


def test_a_person_signs_in_where_they_were_going_and_signs_out(page, failed):
    page.goto(f"/calls/{failed.id}")
    page.get_by_label("API key").fill("wrong")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("not one of the orchestrator's")
    page.get_by_label("API key").fill(secret("operator"))
    page.get_by_label("API key").press("Enter")
    expect(page.locator("#traceback")).to_be_visible()

    page.get_by_role("button", name="Sign out operator").click()
    expect(page.get_by_label("API key")).to_be_visible()
    assert page.goto("/runs").status == 401
