"""A scripted model for the desk, so that it runs with no key: python clerk.py [HOST].

It knows only the layout of the sample claims. All that it says comes from the tools' real results.
"""

import json
import re
import sys

from toolrelay.testing import ScriptedModel, ScriptedRequest, ToolCall

PORT = 8089
FILE_ID = re.compile(r"\bfile_\w+")
CLAIM = re.compile(r"Claim (\d+)")
EXPENSE = re.compile(r"Item: (.+)\s+Total: (\d+)\.(\d\d)")


def script(request: ScriptedRequest) -> str | list[ToolCall]:
    if not request.results:
        documents = FILE_ID.findall(request.question)
        return [ToolCall("render_pages", {"document": id}) for id in documents[:1]] or answer(
            request, "Send me a claim as a PDF."
        )

    rendered, *later = request.results
    pages = FILE_ID.findall(rendered)
    if request.turn == 1:
        return [ToolCall("read_page", {"page": id}) for id in pages] or answer(request, rendered)

    texts, last_results = later[: len(pages)], later[len(pages) :]
    receipts = [found for text in texts if (found := EXPENSE.search(text))]
    if len(receipts) < len(pages) or not (heading := CLAIM.search(texts[0])):
        return answer(request, f"I could read only {len(receipts)} of {len(pages)} pages.")
    expenses = [{"label": found[1], "cents": int(found[2] + found[3])} for found in receipts]
    claim, total = int(heading[1]), sum(int(found[2] + found[3]) for found in receipts)
    wanted = [
        ToolCall("draw_chart", {"expenses": expenses}),
        ToolCall("pay_out", {"claim": claim, "cents": total}),
    ]
    if request.turn == 2 and (calls := [call for call in wanted if call.name in request.tools]):
        return calls

    paid = any("paid_cents" in result for result in last_results)
    note = f"Claim {claim} comes to ${total / 100:,.2f}, and is {'paid' if paid else 'not paid'}."
    return answer(request, note, claim, total, paid)


def answer(
    request: ScriptedRequest,
    note: str,
    claim: int | None = None,
    total: int = 0,
    paid: bool = False,
) -> str:
    if "total_cents" not in str(request.messages[0]):  # The run has no output_schema.
        return note
    return json.dumps({"claim": claim, "total_cents": total, "paid": paid, "note": note})


if __name__ == "__main__":
    ScriptedModel(script).serve(sys.argv[1] if sys.argv[1:] else "127.0.0.1", PORT)
