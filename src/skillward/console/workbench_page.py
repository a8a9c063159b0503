"""The JSON workbench: validate, format and compare documents. It keeps nothing that it is given."""

import asyncio
from typing import Any

from starlette.responses import Response

from skillward.check.compare import compare_documents
from skillward.check.documents import check_document, format_document
from skillward.console.page_request import PageRequest
from skillward.errors import SkillwardError


async def show(request: PageRequest) -> Response:
    # A browser sends each line break of a text area as CRLF, whatever was pasted.
    first, second = (request.form.get(name, "").replace("\r\n", "\n") for name in ("first", "second"))
    action = request.form.get("action")
    values: dict[str, Any] = {"first": first, "second": second, "action": action, "problem": "", "findings": []}
    if action:
        try:
            values |= await asyncio.to_thread(_work, action, first, second)
        except SkillwardError as error:
            values["problem"] = error.for_people()
    return await request.page("workbench", **values)


def _work(action: str, first: str, second: str) -> dict[str, Any]:
    if not first.strip():
        return {"problem": "Paste or drop a document into A first."}
    if action in ("against", "compare") and not second.strip():
        return {"problem": "This needs a second document, in B."}
    if action in ("validate", "against"):
        schema = second.encode() if action == "against" else None
        return {"findings": check_document(first.encode(), name="A", schema=schema)}
    given = {name: text.encode() for name, text in (("A", first), ("B", second)) if text.strip()}
    try:
        if action == "compare":
            return {"differences": compare_documents(given["A"], given["B"])}
        return {"first": format_document(given["A"]), "second": format_document(given["B"]) if "B" in given else ""}
    except SkillwardError:
        # Findings say which of the two is at fault, and where.
        found = (finding for name, data in given.items() for finding in check_document(data, name=name))
        if findings := [finding for finding in found if finding.rule == "json-syntax"]:
            return {"findings": findings, "action": "validate"}
        raise
