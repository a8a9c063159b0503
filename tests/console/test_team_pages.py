"""Second approvals, the policy, machines, and a console on a machine that has joined a team."""

import asyncio
import re
from datetime import UTC, datetime

import pytest

from skillward import Host
from skillward.catalog.team import Report
from skillward.store.audit.chain import Record
from skillward.trust.policy import Policy
from tests.console.consoles import fields, link, running, words
from tests.support.hosts import ID, approved, statuses
from tests.support.processes import SKILLWARD, free_port, listening
from tests.support.signing import make_root, sign_folder
from tests.support.skills import write_skill


def notice(page):
    return re.search('role="status">([^<]*)', page.text)[1]


def offered(page):
    """The decisions that can be pressed."""
    return re.findall('name="action" value="([^"]+)"(?![^>]* disabled)', page.text)


async def approve_listed(client, **query):
    chosen = fields(await client.page("/", **query), "skill")
    return await client.submit("/decide", action="approve", skill=chosen, **{"from": "queue"})


@pytest.fixture
async def pair(host, console):
    await host.team.set_policy(Policy(reviewers=2))
    return [await console.holder_of(console.token("reviewer", name)) for name in ("ann", "bob")]


async def test_a_first_approval_waits_and_each_reviewer_sees_whose_it_is(host, server, pair):
    ann, bob = pair
    server.add("refunds", {"run.sh": "echo\n"})
    first = await ann.decide("approve", grant="exec", reason="Read it all.")
    assert notice(first) == f"Your approval is recorded, and waits for another reviewer: {ID}."
    assert "Your approval waits for another reviewer" in words(first)
    assert "your approval waits" in words(await ann.page("/", status="second"))
    assert "your approval" not in words(await bob.page("/", status="second"))
    page = words(await bob.page("/skill", id=ID))
    assert "The approval by ann waits for another reviewer. “Read it all.”" in page
    assert "Grants: exec" in page
    assert "waits for another reviewer" in notice(await ann.decide("approve", grant="exec"))
    assert "waits for another reviewer · Read it all. · would grant exec" in words(
        await bob.page("/audit", event="approve", outcome="waiting")
    )

    assert notice(await bob.decide("approve")).startswith(f"Approved {ID}. A grant or tool that too few have given")
    assert (await host.skill(ID)).grants == ()
    assert notice(await bob.decide("grant:exec")) == f"Granted exec to {ID}."
    assert "No approval waits" in words(await ann.page("/", status="second"))


async def test_a_replaced_approval_loses_the_grant_that_was_unticked(host, server, pair):
    ann, bob = pair
    server.add("refunds", {"run.sh": "echo\n"})
    await ann.decide("approve", grant="exec")
    assert "Grants: none" in words(await ann.decide("approve"))
    await bob.decide("approve", grant="exec")
    skill = await host.skill(ID)
    assert (skill.status, skill.grants) == ("approved", ())


async def test_the_waiting_approval_of_a_revoked_token_no_longer_counts(host, pair):
    ann, bob = pair
    await ann.decide("approve")
    assert await host.revoke_token("ann") == [ID]
    assert "waits for another reviewer" in notice(await bob.decide("approve"))
    assert [each["outcome"] for each in host.audit() if each["event"] == "unapprove"] == ["pending"]
    assert "The token ann was revoked" in words(await bob.page("/audit", event="unapprove"))


async def test_a_lone_grant_is_not_called_granted(host, pair):
    for reviewer in pair:
        await reviewer.decide("approve")
    assert notice(await pair[0].decide("grant:exec")).startswith("Your grant of exec is recorded, and waits")
    assert (await host.skill(ID)).grants == ()


async def test_a_bulk_approval_names_what_is_approved_and_what_waits(host, server, pair):
    await pair[0].decide("approve")
    server.add("returns")
    await host.refresh()
    waits = "Your approval is recorded, and waits for another reviewer: docs:returns."
    assert notice(await approve_listed(pair[1])).startswith(f"Approved {ID}. {waits}")
    assert await statuses(host) == {ID: "approved", "docs:returns": "pending"}


async def test_the_queue_offers_no_approval_where_the_policy_asks_for_inspection(host, reviewer):
    await host.team.set_policy(Policy(inspected=True))
    assert offered(await reviewer.page("/")) == ["deny"]
    assert f"Nothing was decided. {ID} was refused. The policy lets only" in words(await approve_listed(reviewer))
    assert notice(await reviewer.decide("approve")) == f"Approved {ID}."


async def test_the_queue_marks_each_refused_signature_and_a_refusal_names_them_all(host, reviewer, tmp_path):
    root = make_root()
    sign_folder(write_skill(tmp_path, "folder/good"), root.issue())
    sign_folder(write_skill(tmp_path, "folder/grown"), root.issue()).joinpath("more.md").write_text("More.")
    sign_folder(write_skill(tmp_path, "folder/other"), make_root("Stranger").issue())
    await host.add("own", tmp_path / "folder")
    await host.refresh()
    await host.team.set_policy(Policy(signed_by=(root.pem,)))
    page = await reviewer.page("/", server="own")
    assert "own:grown needs a valid signature (stale)" in words(page)
    assert "own:other needs a valid signature (untrusted)" in words(page)
    assert page.text.count(" data-refused") == 2
    assert "own:grown, own:other were refused." in words(await approve_listed(reviewer, server="own"))


async def test_only_a_signed_skill_is_offered_for_approval_where_the_policy_asks(host, reviewer, tmp_path):
    root = make_root()
    sign_folder(write_skill(tmp_path, "folder/signed"), root.issue("Acme"))
    await host.add("own", tmp_path / "folder")
    await host.refresh()
    await host.team.set_policy(Policy(signed_by=(root.pem,)))
    assert offered(await reviewer.page("/", server="docs")) == ["deny"]
    assert offered(page := await reviewer.page("/skill", id=ID)) == ["deny"]
    assert "It cannot be approved. The policy asks for a valid signature" in words(page)
    assert f"{ID} was refused. The policy asks" in words(await approve_listed(reviewer))
    page = words(await reviewer.page("/skill", id="own:signed"))
    assert ("valid signature" in page, "Acme" in page) == (True, True)
    assert notice(await approve_listed(reviewer, server="own")) == "Approved own:signed."
    assert "Test root" in words(await reviewer.page("/policy"))


async def test_the_policy_page_has_the_policy_its_changes_and_what_it_stops(host, reviewer):
    assert "One person approves" in words(await reviewer.page("/policy"))
    await host.team.set_policy(Policy(reviewers=2, sources=("github.com/acme/*",)), actor="ciso")
    change = "reviewers: 1 → 2; sources: not set → github.com/acme/*"
    page = words(await reviewer.page("/policy"))
    for expected in ("2 different people", "It does not allow docs", "skillward policy policy.toml", f"ciso{change}"):
        assert expected in page
    assert change in words(await reviewer.page("/audit", event="policy"))
    assert "the policy does not allow its source" in words(page := await reviewer.page("/skill", id=ID))
    assert offered(page) == ["deny"]
    assert "Check docs" not in (await reviewer.page("/servers")).text


async def test_machines_are_paged_and_searched_and_named_on_the_skill_page(host, reviewer):
    assert "No machine has joined" in words(await reviewer.page("/machines"))
    skill = await approved(host)
    for number in range(52):
        copies = {0: [(ID, skill.fingerprint)], 1: [(ID, "sha256:" + "0" * 64)]}.get(number, [])
        host.team.note_report(
            Report(f"{number:032x}", f"<b>box-{number:02}", "", copies), f"person-{number:02}", host.last_registry
        )
    first = await reviewer.page("/machines")
    assert "All 52 Behind 1" in words(first)
    assert "<b>box" not in first.text
    assert re.findall(r"box-\d+", (await reviewer.get(link(first, "Next"))).text) == ["box-50", "box-51"]
    for query, expected in [
        ({"behind": 1}, ["box-01"]),
        ({"q": "REFUNDS person-00"}, ["box-00"]),
        ({"q": skill.fingerprint[7:19]}, ["box-00"]),
        ({"skill": ID}, ["box-01", "box-00"]),
        ({"skill": "docs:REFUNDS"}, []),
    ]:
        assert re.findall(r"box-\d+", (await reviewer.page("/machines", **query)).text) == expected
    page = words(await reviewer.page("/skill", id=ID))
    assert f"box-00 {skill.fingerprint[7:19]} in service" in page
    assert "box-01 behind 000000000000 stopped" in page


async def test_the_audit_words_scans_and_prunes_and_bears_odd_details(host, reviewer, tmp_path):
    await asyncio.to_thread(host.prune_audit, datetime.now(UTC), tmp_path / "old.jsonl")
    skill = await host.skill(ID)
    for scanner in ("Sniffer", None):
        await host.notes.keep_scan(skill, [], program="sniff", scanner=scanner, command="sniff", actor="ci")
    for event, outcome in (("policy", "set"), ("scan", "done"), ("prune", "archived")):
        await host.record(
            Record(actor="x", event=event, outcome=outcome, detail={"was": 1, "notes": [], "records": {}})
        )
    page = words(await reviewer.page("/audit"))
    for expected in ("Sniffer: 0 notes", "sniff gave no result", f"moved to {tmp_path / 'old.jsonl'}"):
        assert expected in page


async def test_a_joined_machine_offers_only_its_own_denial(host, console, reviewer, tmp_path, monkeypatch):
    await approved(host, grants=["exec"])
    monkeypatch.setenv("TEAM_TOKEN", console.token("agent"))
    port = free_port()
    with listening([*SKILLWARD, "gateway", "--http", port, "--sign-in"], port):
        async with Host(tmp_path / "laptop") as laptop:
            await laptop.team.join(f"http://127.0.0.1:{port}/mcp", token_env="TEAM_TOKEN")
            async with running(laptop) as local:
                person = await local.local_user()
                assert offered(page := await person.page("/skill", id=ID)) == ["deny"]
                assert "Your team decides on this skill" in words(page)
                assert offered(await person.page("/", status="all")) == ["deny"]
                assert offered(page := await person.decide("deny")) == ["approve"], words(page)
                assert notice(await person.decide("approve", overturn="yes")).startswith("Lifted this machine")
                assert "whose policy counts here" in words(await person.page("/policy"))
                assert f"the team at http://127.0.0.1:{port}/mcp" in words(await person.page("/audit", event="join"))
                await host.deny(ID)
                await laptop.refresh()
                assert offered(await person.page("/skill", id=ID)) == []


async def test_approving_again_from_the_queue_keeps_what_a_first_approval_said(host, server, pair):
    ann, _ = pair
    server.add("refunds")
    await ann.decide("approve", reason="Read it all.")
    await approve_listed(ann, status="second")
    [vote] = (await host.list())[0].votes
    assert (vote.approvers[0].reason, vote.approvers[0].inspected) == ("Read it all.", True)


async def test_an_overturning_that_waits_can_be_stopped_by_denying_again(host, server, pair):
    ann, bob = pair
    server.add("refunds")
    await ann.decide("deny")
    assert "deny" not in offered(await bob.page("/skill", id=ID))
    await ann.decide("approve", overturn="yes")
    assert "deny" in offered(await bob.page("/skill", id=ID))
    await bob.decide("deny")
    assert (await host.list())[0].votes == []
