import re
import subprocess
import sys

import pytest

from tests.docs import ROOT, python_blocks, read_page
from toolrelay.local.storage import storage_in
from toolrelay.records.events import Event, EventType
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall, call_tool
from toolrelay.tools.loading import load_tools

MANUAL = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))
GUIDES = ["examples/README.md", "benchmarks/README.md", "CHANGELOG.md", "CONTRIBUTING.md", *MANUAL]
OTHER_PAGES = ["README.md", "benchmarks/results.md", "examples/research_desk/README.md"]


def prose(name):
    return re.sub(r"```.*?```", "", read_page(name), flags=re.DOTALL)


def anchors(name):
    headings = re.findall(r"^#+ (.+)", prose(name), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", [*GUIDES, *OTHER_PAGES])
def test_every_link_leads_somewhere(name):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(name)):
        path, _, anchor = link.partition("#")
        target = (ROOT / name).parent / path if path else ROOT / name
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    assert [name for name in GUIDES if f"]({name})" not in read_page("README.md")] == []


def test_the_readmes_program_gets_one_refund_from_its_tool_and_a_model_that_asks_twice(tmp_path):
    def script(request):
        refund = ToolCall("refund", {"order_id": "ORD-7", "cents": 2000})
        return refund if request.turn < 2 else request.results[-1]

    tool, program = python_blocks("README.md")
    (shop := tmp_path / "shop.py").write_text(tool)
    with LocalStack(shop, model=ScriptedModel(script)) as stack:
        printed = subprocess.check_output(
            [sys.executable, "-c", program], env={"TOOLRELAY_URL": stack.url}, cwd=tmp_path
        )
        attempts = [len(call.attempts) for call in stack.client.calls().calls]
    assert b"Refunded 2000 cents of ORD-7 to ana." in printed
    assert sorted(attempts) == [0, 1]


def test_the_testing_guides_tests_pass(tmp_path):
    (tmp_path / "test_guide.py").write_text("\n".join(python_blocks("docs/guides/test-tools.md")))
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload"]
    assert b"2 passed" in subprocess.check_output(command, cwd=tmp_path)


def test_the_tool_guides_code_runs_as_one_module(tmp_path, monkeypatch):
    module = tmp_path / "tools_guide.py"
    blocks = python_blocks("docs/guides/write-a-tool.md")
    blocks += python_blocks("docs/guides/stop-and-resume-long-calls.md")
    module.write_text("\n".join(blocks))
    monkeypatch.syspath_prepend(tmp_path)
    tools = load_tools([str(module)]).tools
    assert {"search_notes", "get_product", "resize_image", "count_rows"} < tools.keys()

    assert call_tool(tools["check_stock"], '{"item": "lamp"}').result["count"] == 3
    arguments = {"order_id": "ORD-1002", "cents": 9900}
    call = call_tool(tools["refund"], arguments, customer="C-1", approve=False)
    assert (call.status, call.preview) == ("awaiting_approval", "Refund $99.00")


def test_the_openapi_document_describes_every_type_of_event():
    description = Event.model_json_schema()["description"]
    assert [kind for kind in EventType if f"`{kind}`" not in description] == []


def test_every_file_that_the_architecture_names_exists():
    named = re.findall(r"`([\w/]+(?:\.py|\.lua|/))`", read_page("docs/architecture.md"))
    homes = (ROOT, ROOT / "toolrelay/ledger/lua")
    assert len(named) > 40
    assert [name for name in named if not any((home / name).exists() for home in homes)] == []


def test_the_guide_to_files_numbers_a_files_lines(tmp_path):
    def script(request):
        file_id = re.search(r"file_\w+", request.question)[0]
        return "Done." if request.turn else ToolCall("number_lines", {"document": file_id})

    tool, program = python_blocks("docs/guides/pass-files.md")
    (tmp_path / "lines.py").write_text(tool)
    (tmp_path / "notes.txt").write_text("a\nb\n")
    with LocalStack(tmp_path / "lines.py", model=ScriptedModel(script)) as stack:
        subprocess.run(
            [sys.executable, "-c", program], env={"TOOLRELAY_URL": stack.url}, cwd=tmp_path
        )
    assert (tmp_path / "numbered-notes.txt").read_text() == "1 a\n2 b\n"


def test_the_guide_to_customers_passes_a_secret_and_prints_their_usage(tmp_path):
    program, tool = python_blocks("docs/guides/serve-many-customers.md")
    (tmp_path / "mail.py").write_text(tool)
    model = ScriptedModel([ToolCall("search_mail", {"query": "tax"}), "Done."])
    with LocalStack(tmp_path / "mail.py", model=model, env=storage_in(tmp_path)) as stack:
        printed = subprocess.check_output(
            [sys.executable, "-c", program], env={"TOOLRELAY_URL": stack.url}
        )
        assert "17 characters" in stack.client.calls(customer="cus_42").calls[0].result
    assert printed.startswith(b"cus_42 1 ")


def test_the_guide_to_sub_agents_gets_an_answer_from_a_person(tmp_path):
    def script(request):
        if request.turn:
            return request.results[0]
        is_top = request.question == "Hi"
        return ToolCall("treasurer", {"task": "Pay"}) if is_top else ToolCall("choose_account")

    blocks = python_blocks("docs/guides/wait-for-jobs-and-people.md")
    (tmp_path / "bank.py").write_text("\n".join(blocks))
    program = "from bank import *; print(ask(Client(), 'Hi'))"
    with LocalStack(tmp_path / "bank.py", model=ScriptedModel(script)) as stack:
        printed = subprocess.check_output(
            [sys.executable, "-c", program],
            input=b"Savings\n",
            env={"TOOLRELAY_URL": stack.url},
            cwd=tmp_path,
        )
    assert printed == b"Which account?\nSavings\n"
