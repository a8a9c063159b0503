"""The servers, as last seen. They can be refreshed and checked here, but added only on the command line."""

import asyncio
from collections import Counter, defaultdict

from starlette.responses import Response

from skillward.check.server import check_source
from skillward.console.desk import Checked
from skillward.console.visit import Visit
from skillward.store.audit import now


async def show(visit: Visit) -> Response:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for skill in (await visit.desk.shelf()).skills:
        counts[skill.server][skill.status] += 1
    servers = await asyncio.to_thread(visit.desk.host.servers)
    return await visit.page("servers", servers=servers, counts=counts, checks=visit.desk.checks)


async def refresh(visit: Visit) -> Response:
    label = visit.form.get("server")
    failed = await visit.desk.host.refresh(label)
    notice = f"Could not refresh {', '.join(sorted(failed))}." if failed else f"Refreshed {label or 'every server'}."
    return visit.done(notice, visit.url("/servers"))


async def check(visit: Visit) -> Response:
    host = visit.desk.host
    server = await asyncio.to_thread(host.server, visit.form.get("server", ""))
    findings = await check_source(server.source, credentials=host.state.credentials(server.id))
    findings.sort(key=lambda finding: ("error", "warning", "note").index(finding.severity))
    visit.desk.checks[server.id] = Checked(now(), findings)
    return visit.done(f"Checked {server.label}.", visit.url("/servers") + f"#server-{server.label}")
