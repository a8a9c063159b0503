import msgspec
import pytest

from skillward.skill.entry import digest_of
from skillward.trust.records import SkillRecord
from tests.trust.values import BROKEN, V1, V2, V3, Ledger, approval, read, record, skill_file, tool, version


def test_digests_are_by_decoded_path():
    made = version(files={"a b.md": b"x"})
    assert made.digests() == {"SKILL.md": digest_of(skill_file()), "a b.md": digest_of(b"x")}
    assert BROKEN.digests() == {}


@pytest.mark.parametrize("state", ["lapsed", "ended"])
def test_the_last_approval_need_not_be_valid(state):
    first, last = approval(V1), approval(V2, state=state)
    assert record(V2, first, last).last_approval is last
    assert record(V2, first, last).valid_approvals == [first]
    assert record(V2).last_approval is None


def test_the_bytes_of_the_offer_and_of_every_approval_are_referenced():
    digests = [made.digests()["SKILL.md"] for made in (V1, V2, V3)]
    assert record(V3, approval(V1), approval(V2, state="ended")).referenced() == set(digests)
    assert record(BROKEN, approval(V1)).referenced() == {digests[0]}


def test_a_server_s_tools_are_its_current_ones():
    assert Ledger(tools=[tool("old")]).serve(tool("new")).server.tools == {"new": tool("new")}


def test_a_record_survives_storage():
    stored = Ledger(read(V1)).approve(grants=["exec"], tools=()).offer(BROKEN).record
    assert msgspec.json.decode(msgspec.json.encode(stored), type=SkillRecord) == stored
