"""The servers, as last seen. They can be refreshed and checked here, but added only on the command line."""

import asyncio
from collections import Counter, defaultdict

from starlette.responses import Response

from skillward.check.server import check_source
from skillward.console.page_request import PageRequest
from skillward.console.state import Checked
from skillward.errors import SkillwardError
from skillward.store.audit.chain import now


async def show(request: PageRequest) -> Response:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for skill in (await request.console.queue()).skills:
        counts[skill.server][skill.status] += 1
    servers = await asyncio.to_thread(request.console.host.servers)
    barred = [label for label, server in request.console.host.last_registry.servers.items() if server.barred]
    return await request.page("servers", barred=barred, servers=servers, counts=counts, checks=request.console.checks)


async def refresh(request: PageRequest) -> Response:
    label = request.form.get("server")
    failed = await request.console.host.refresh(label)
    notice = f"Could not refresh {', '.join(sorted(failed))}." if failed else f"Refreshed {label or 'every server'}."
    return request.done(notice, request.url("/servers"))


async def check(request: PageRequest) -> Response:
    host = request.console.host
    server = await asyncio.to_thread(host.server, request.form.get("server", ""))
    back = request.url("/servers") + f"#server-{server.label}"
    try:
        findings = await check_source(server.source, credentials=host.credentials(server.label))
    except SkillwardError as error:
        request.console.checks[server.id] = Checked(now(), [], error.for_people())
        return request.done(f"Could not check {server.label}.", back)
    findings.sort(key=lambda finding: ("error", "warning", "note").index(finding.severity))
    request.console.checks[server.id] = Checked(now(), findings)
    return request.done(f"Checked {server.label}.", back)
