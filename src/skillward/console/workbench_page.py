"""The JSON workbench: validate, format and compare documents. It keeps nothing that it is given."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from starlette.responses import Response

from skillward.check import exact, jsontext, samples
from skillward.check.compare import Difference, compare
from skillward.check.documents import check_document, format_document
from skillward.console.page_request import PageRequest
from skillward.errors import SkillwardError
from skillward.skill.findings import Finding

_ROLES: dict[str, samples.Role] = {"arguments": "arguments", "result": "result"}


@dataclass
class Bench:
    """What the person sent, and what came of it."""

    action: str
    documents: dict[str, str]
    """By letter."""
    tool: str
    role: str
    tools: list[str] = field(default_factory=list)
    """Those to choose from, if B has several."""
    problem: str = ""
    remarks: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)


async def show(request: PageRequest) -> Response:
    form = request.form
    # A browser sends each line break of a text area as CRLF, whatever was pasted.
    first, second = (form.get(name, "").replace("\r\n", "\n") for name in ("first", "second"))
    bench = Bench(form.get("action", ""), {"A": first, "B": second}, form.get("tool", ""), form.get("role", ""))
    if bench.action:
        try:
            await asyncio.to_thread(_work, bench)
        except samples.ToolNeeded:
            bench.problem = "B has several tools. Choose one, and validate again."
        except SkillwardError as error:
            bench.problem = error.for_people()
    return await request.page("workbench", bench=bench, written=_written)


def _work(bench: Bench) -> None:
    given = {letter: text.encode() for letter, text in bench.documents.items() if text.strip()}
    if "A" not in given:
        bench.problem = "Paste or drop a document into A first."
    elif bench.action in ("against", "compare") and "B" not in given:
        bench.problem = "This needs a second document, in B."
    elif bench.action == "validate":
        bench.findings = check_document(given["A"], name="A", say=bench.remarks.append)
    elif len(parsed := _parse(given, bench.findings)) < len(given):
        return
    elif bench.action == "against":
        _check_sample(bench, given["A"], given["B"])
    elif bench.action == "compare":
        bench.differences, ignored = compare(*parsed)
        bench.remarks = [f"Ignored: {remark}." for remark in ignored]
    else:
        bench.documents |= {letter: format_document(data) for letter, data in given.items()}


def _parse(given: dict[str, bytes], findings: list[Finding]) -> list[jsontext.Parsed]:
    parsed = []
    for letter, data in given.items():
        try:
            parsed.append(jsontext.parse(data))
        except jsontext.NotJson as error:
            findings.append(error.finding(letter))
    return parsed


def _check_sample(bench: Bench, sample: bytes, schema: bytes) -> None:
    bench.tools = samples.tool_names(schema)
    chosen = bench.tool if bench.tool in bench.tools else None  # A choice may be left over from an earlier B.
    tool = samples.select_tool(schema, chosen, say := bench.remarks.append)
    bench.findings = samples.check_sample(sample, tool, name="A", role=_ROLES.get(bench.role), say=say)


def _written(value: Any) -> str:
    return jsontext.indented(exact.write(value))
