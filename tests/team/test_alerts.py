"""Telling reviewers what has started to wait."""

import re

from hypothesis import given, strategies as st

from skillward.review.alerts import Waiter, message
from tests.deployment.clients import exchange
from tests.support.processes import eventually
from tests.support.skills import write_skill
from tests.support.teams import NOTES, chat


def test_a_batch_is_told_once_and_again_until_the_webhook_takes_it(company):
    company.set_policy('notify = "HOOK"')
    company.run("add", "busy", (busy := write_skill(company.folder / "busy", "logger")).parent)
    company.run("list")
    with chat(500) as (url, posts), company.gateway(HOOK=url):
        eventually(lambda: len(posts) == 2)
        assert [status for status, _ in posts] == [500, 200]
        assert posts[0][1] == posts[1][1]
        assert posts[1][1]["text"].startswith("4 skills have started to wait")
        assert "\nskillward_waiting 4.0\n" in exchange(company.port, "/metrics")[1]

        (busy / "run.log").write_text("It is still the same decision that waits.")
        company.approve(NOTES)
        write_skill(company.folder / "busy", "second")
        eventually(lambda: len(posts) == 3)
        assert posts[2][1]["text"].splitlines()[:2] == [
            "1 skill has started to wait for review in Skillward.",
            "New: `busy:second`",
        ]
    assert company.log.count("started to wait") == 2
    assert "secret-path" not in company.log


def test_a_message_outlasts_a_process_without_the_url_and_a_command_sends_it(company):
    company.set_policy('notify = "HOOK"')
    with company.gateway():
        eventually(lambda: "HOOK is not set here" in company.log)
    company.approve(NOTES)
    with chat() as (url, posts):
        company.office.env["HOOK"] = url
        company.run("list")
        company.run("list")
    [(_, sent)] = posts
    assert "acme:skills/pdf" in sent["text"]
    assert NOTES not in sent["text"]


@given(st.lists(st.text(), min_size=1, max_size=30))
def test_an_id_can_make_no_link_mention_or_markup(ids):
    text = message([Waiter(each + "<!channel> @here https://a.example", "New") for each in ids])
    listed = text.splitlines()[1]
    assert re.fullmatch(r"New: `[\w:/%-]*`(, `[\w:/%-]*`)*", listed, re.ASCII)
    assert "//" not in listed
