"""A whole team: two replicas on PostgreSQL, two reviewers and two joined machines."""

import asyncio
from datetime import UTC, datetime

from skillward import Host
from tests.support.processes import eventually, free_port
from tests.support.teams import FORECAST, NOTES, PDF, Company, chat


async def ask_for_snow(machine):
    async with Host(machine.home) as host:
        run = host.run()
        await run.tools()
        await run.call("load_skill", {"id": FORECAST})
        [name] = [each.name for each in await run.tools() if "get_snow" in each.name]
        return (await run.call(name, {"place": "Oslo"})).text


def test_one_decision_reaches_every_machine(tmp_path, forks, postgres_url, monkeypatch):
    with Company(tmp_path, forks, postgres_url) as company, chat() as (hook, posts):
        company.set_policy('reviewers = 2\nunattended = false\ninspected = true\nnotify = "HOOK"\n')
        company.approve_all(by="ann")
        assert {row["status"] for row in company.office.json("list")} == {"pending"}
        company.approve_all(by="bob")
        ports = [free_port(), free_port()]
        for port in ports:
            company.enter_context(company.gateway("--sign-in", "--stateless", port=port, HOOK=hook))
        machines = [company.joined(f"dev{n}", url=f"http://127.0.0.1:{port}/mcp") for n, port in enumerate(ports)]
        for machine in machines:
            machine.run("install", NOTES, PDF)
            assert machine.installed() == ["notes", "pdf"]
            monkeypatch.setenv("TEAM_TOKEN", machine.env["TEAM_TOKEN"])
            assert "Snow in Oslo." in asyncio.run(ask_for_snow(machine))

        company.upstream.write("notes", body="Take other notes.\n")
        company.run("list")  # Or the replicas would find it at their next look.
        eventually(lambda: posts)
        for machine in machines:
            machine.run("sync")
            assert machine.body("notes") == "Take notes.\n"
            assert "Take notes." in machine.run("load", NOTES)

        before_denial = datetime.now(UTC).isoformat()
        company.run("deny", PDF, by="bob")
        assert [each["caller"] for each in company.office.json("machines", "--behind")] == ["dev0", "dev1"]
        for number, machine in enumerate(machines):
            machine.run("sync")
            assert machine.installed() == ["notes"]
            expected = {("install", "installed", "pdf"), ("call", "sent", "forecast"), ("uninstall", "removed", "pdf")}
            assert expected <= set(company.records(f"dev{number}"))
        assert company.office.json("machines", "--behind") == []

        company.run("audit", "--prune", before_denial, "--to", "old.jsonl")
        assert not company.office.records("install")
        assert company.office.records("deny")
        assert "intact" in company.run("audit", "--verify", "old.jsonl")
        [(_, alert)] = posts
        assert f"Update: `{NOTES}`" in alert["text"]
        assert company.log.count("started to wait") == 1
