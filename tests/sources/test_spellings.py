import socket
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from skillward import Host, Source, UsageError
from skillward.install import lock_sources
from skillward.limits import Limits
from skillward.skill.rules import is_name
from skillward.sources.parsing import check_source, identify_source, parse_source, suggested_label
from skillward.sources.spellings import is_ref
from tests.support.processes import free_port, require
from tests.support.publishing import commit, git
from tests.support.skills import write_skill

HUB, LAB, HEX = "https://github.com/acme/skills", "https://gitlab.com/acme/team/skills", "ab" * 32


@pytest.mark.parametrize(
    ("text", "location", "ref", "subdirectory"),
    [
        ("acme/skills", HUB, None, None),
        ("acme/skills@feature/a@b", HUB, "feature/a@b", None),
        ("acme/skills/docs/pdf@v1", HUB, "v1", "docs/pdf"),
        ("acme/skills/@scope/pdf/SKILL.md", HUB, None, "@scope/pdf"),
        ("acme/one.skill", "https://github.com/acme/one.skill", None, None),
        ("github.com/acme/skills", HUB, None, None),
        ("HTTPS://www.GitHub.com/acme/skills/?tab=readme#top", HUB, None, None),
        ("https://github.com/acme/mcp", "https://github.com/acme/mcp", None, None),
        (f"{HUB}.git", f"{HUB}.git", None, None),
        (f"{HUB}@feature/x", HUB, "feature/x", None),
        (f"{HUB}/tree/main", HUB, "main", None),
        (f"{HUB}/tree/v1%2Bb/my%20docs/pdf", HUB, "v1+b", "my docs/pdf"),
        (f"{HUB}/blob/refs/heads/main/pdf/SKILL.md#L3", HUB, "refs/heads/main", "pdf"),
        (f"{HUB}/releases/tag/v2", HUB, "v2", None),
        (LAB, LAB, None, None),
        (f"{LAB}/-/tree/main/pdf?ref_type=heads", LAB, "main", "pdf"),
        ("https://code.example/a/b/c/-/blob/v1/SKILL.md", "https://code.example/a/b/c", "v1", None),
        ("https://code.example/a.git@v1#subdirectory=pdf", "https://code.example/a.git", "v1", "pdf"),
        ("git@code.example:a/b.git@v1.0+build", "git@code.example:a/b.git", "v1.0+build", None),
        ("ssh://git@code.example:2222/a/b", "ssh://git@code.example:2222/a/b", None, None),
        ("git+https://code.example/a@feature/a@b#subdirectory=./x/", "https://code.example/a", "feature/a@b", "x"),
        ("git+https://code.example/a@b#ref=", "https://code.example/a@b", None, None),
    ],
)
def test_a_repository_is_read_as_people_paste_it(text, location, ref, subdirectory):
    source = parse_source(text)
    assert source == Source(kind="git", location=location, ref=ref, subdirectory=subdirectory)
    assert parse_source(source.address) == source


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (f"{HUB}/archive/refs/heads/main.zip", "archive"),
        (f"{LAB}/-/archive/main/skills-main.tar.gz", "archive"),
        (f"https://example.com/a.SKILL?v=2#sha256={HEX}", "archive"),
        ("archive+https://example.com/download", "archive"),
        ("https://example.com/docs/.well-known/skills/", "site"),
        ("https://example.com/.well-known/agent-skills/index.json", "site"),
        ("site+https://example.com/docs/", "site"),
        ("https://example.com", "http"),
        ("https://gitlab.com/api/v4/mcp", "http"),
        (f"mcp+{HUB}", "http"),
    ],
)
def test_a_url_s_spelling_tells_its_kind(text, kind):
    source = parse_source(text)
    assert (source.kind, parse_source(source.address)) == (kind, source)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("./acme/skills", "no folder"),
        ("dist/skills.zip", "no file"),
        ("acme/skills/../x", "no '..'"),
        ("acme/skills@a..b", "must be a branch"),
        ("https://github.com/acme", "names no repository"),
        (f"{HUB}/pull/1", "no source"),
        (f"{HUB}/blob/main/README.md", "no source"),
        ("https://example.com/a.zip#sha256=12", "64 hexadecimal"),
    ],
)
def test_a_wrong_spelling_names_its_cause(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_source(text)


def test_every_spelling_of_a_repository_has_one_publisher_and_label():
    spellings = ["Acme/Skills", f"{HUB}.git/", f"{HUB}/tree/v1", "git@github.com:acme/skills.git"]
    sources = [parse_source(text) for text in (*spellings, "ssh://git@github.com:22/acme/skills")]
    assert len({source.publisher for source in sources}) == 1
    assert set(map(suggested_label, sources)) == {"acme-skills"}
    others = ["acme/skills", "acme/skills/pdf", "gitlab.com/acme/skills", "ann@h:skills", "bob@h:skills"]
    assert len({parse_source(text).publisher for text in others}) == len(others)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("acme/skills/docs/PDF@v1", "acme-skills-pdf"),
        ("git+file:///srv/team.git", "team"),
        ("https://example.com/My%20Pack.tar.gz", "my-pack"),
        ("https://www.example.com/docs/.well-known/skills", "example-com-docs"),
        ("https://crm.example.com/mcp", "crm-example-com"),
    ],
)
def test_a_label_is_suggested(text, label):
    assert suggested_label(parse_source(text)) == label


def texts(*pieces):
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=5).map("".join)


AWKWARD = ("a", "b", "/", "@", ".git", "#", "#ref=", "#subdirectory=", "&", "%41", "+", "é", ".zip", "-")
URLS = st.builds(
    "{}/x{}".format, st.sampled_from(["https://h", "ssh://git@h:2", "git@h:a", "file://"]), texts(*AWKWARD)
)
FOLDERS = texts(*AWKWARD, " ").filter(lambda path: all(path.split("/")))
PAGES = st.builds(
    "https://{}/{}".format,
    st.sampled_from(["example.com", "github.com", "gitlab.com"]),
    texts("a", "/b", "/tree/", "/-/tree/", ".git", ".zip", "@", "/index.json", "/mcp"),
)


@given(URLS, st.none() | texts(*AWKWARD).filter(is_ref), st.none() | FOLDERS)
def test_a_repository_s_address_parses_back(url, ref, subdirectory):
    source = Source(kind="git", location=url, ref=ref, subdirectory=subdirectory)
    check_source(source)
    assert parse_source(source.address) == source
    assert is_name(suggested_label(source))


@given(st.sampled_from(["", "mcp+", "site+", "archive+", "git+"]), PAGES, st.sampled_from(["", f"#sha256={HEX}"]))
def test_any_url_is_refused_or_its_address_parses_back(prefix, url, pin):
    try:
        source = parse_source(prefix + url + pin)
    except UsageError:
        return
    assert parse_source(source.address) == source
    assert is_name(suggested_label(source))


@given(texts("a", "/", ".", ".lock", "@", "{", "+", "~", " ", "*", "\\", "\x7f", "\xa0", "é", "#", "]", "HEAD"))
def test_a_ref_is_what_git_takes_for_one(text):
    assert is_ref(text) == (
        subprocess.run([require("git"), "check-ref-format", "--allow-onelevel", text]).returncode == 0
    )


async def test_a_folder_outranks_github_and_a_mistyped_one_names_both_readings(forge):
    write_skill(forge, "acme/skills/pdf")
    commit(forge / "acme/skills")
    assert (await identify_source("acme/skills")).kind == "git"
    write_skill(".", "acme/skills")
    assert (await identify_source("acme/skills")).kind == "folder"
    with pytest.raises(UsageError, match=r"no folder 'acme/skils'.*GitHub repository https://github\.com/acme/skils"):
        await identify_source("acme/skils")
    with pytest.raises(UsageError, match="no folder"):
        parse_source(Path("acme/skils"))
    assert (await identify_source("acme/skils", confirm=False)).kind == "git"


@pytest.mark.parametrize(
    ("page", "ref", "subdirectory"),
    [
        ("tree/feature/x/docs/pdf", "feature/x", "docs/pdf"),
        ("tree/feature/x", "feature/x", None),
        ("blob/feature/x/docs/pdf/SKILL.md", "feature/x", "docs/pdf"),
        ("tree/refs/heads/feature/x/docs", "refs/heads/feature/x", "docs"),
        ("tree/feature/docs", "feature", "docs"),
        ("tree/abc1234/docs", "abc1234", "docs"),
    ],
)
async def test_a_ref_with_slashes_is_told_from_the_path(forge, page, ref, subdirectory):
    write_skill(forge, "acme/skills/docs/pdf")
    commit(forge / "acme/skills")
    git(forge / "acme/skills", "branch", "feature/x")
    git(forge / "acme/skills", "tag", "feature")
    assert await identify_source(f"{HUB}/{page}") == Source(
        kind="git", location=HUB, ref=ref, subdirectory=subdirectory
    )


async def test_a_bare_url_is_a_site_only_if_an_index_is_under_it(web):
    web.index(web.skill("pdf"))
    web.index(prefix="/docs")
    web.pages["/app/.well-known/agent-skills/index.json"] = "<html>"
    kinds = [(await identify_source(web.url + path)).kind for path in ("", "/docs/", "/api", "/app")]
    assert kinds == ["site", "site", "http", "http"]
    web.requests.clear()
    async with Host() as host:
        for label, source in {"a": f"{web.url}/mcp", "b": f"{web.url}/sse/", "c": parse_source(web.url)}.items():
            assert (await host.add(label, source)).mcp
        assert (await identify_source(web.url, probe=False)).kind == "http"
        assert web.requests == []
        added = await host.add("d", web.url)
    assert (added.source.address, added.on_change) == (f"site+{web.url}", "keep")


async def test_a_server_that_is_down_or_silent_stays_an_mcp_server(web):
    assert (await identify_source(f"http://127.0.0.1:{free_port()}")).kind == "http"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        started, url = time.monotonic(), f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert (await identify_source(url, limits=Limits(probe_seconds=0.2))).kind == "http"
    assert time.monotonic() - started < 10


@pytest.mark.parametrize(
    "text", ["acme/skills/pdf@v1", "site+https://example.com", f"https://example.com/a.zip#sha256={HEX}", f"mcp+{HUB}"]
)
def test_a_lockfile_gives_a_source_back(text, tmp_path):
    assert lock_sources.local(lock_sources.portable(parse_source(text), tmp_path), tmp_path) == parse_source(text)


def test_a_lockfile_has_an_archive_relative_to_itself(tmp_path):
    (tmp_path / "a.zip").touch()
    locked = lock_sources.portable(parse_source(f"{tmp_path}/a.zip#sha256={HEX}"), tmp_path)
    assert locked.location == "./a.zip"
    restored = lock_sources.local(locked, tmp_path / "clone")
    assert restored == Source(kind="archive", location=f"{tmp_path}/clone/a.zip", ref=f"sha256:{HEX}")
