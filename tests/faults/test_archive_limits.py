"""Archives and sites at their real limits and just past them, under caps on memory and processor time."""

import gzip
import json
import random
import tarfile
import zipfile
from pathlib import Path

import pytest

from skillward.limits import KIB, LIMITS, MIB
from tests.faults.scale import heavy
from tests.sources.web import WELL_KNOWN, tarred, web_server, zipped
from tests.support.skills import skill_text, write_skill

SKILL, LINK = ("pdf/SKILL.md", skill_text("pdf")), 0o120777
QUICKLY, IN_TIME = {"CPU": 20}, {"CPU": 120}


def listed(forks, source, *, refused_for=None, caps=QUICKLY):
    """The ids, once the source is found to be read, or to be refused with this cause."""
    forks.run("add", "docs", source, caps=caps, seconds=170)
    command = forks.run("list", "--json", code=5 if refused_for else 0, caps=caps, seconds=170)
    assert not refused_for or refused_for in command.stderr
    return [row["id"] for row in json.loads(command.stdout)]


def stored(path, sizes, noise=0):
    """A zip of zeros, in files of these sizes, and of `noise` bytes that do not compress."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(*SKILL)
        archive.writestr("noise", random.Random(0).randbytes(noise), zipfile.ZIP_STORED)
        for number, size in enumerate(sizes):
            archive.writestr(f"zeros/{number}", bytes(size))


def of_size(total, noise):
    whole, rest = divmod(total - len(SKILL[1]) - noise, LIMITS.skill_bytes)
    stored("a.zip", [*[LIMITS.skill_bytes] * whole, rest], noise)


def at_ratio(over):
    of_size(40 * MIB, 100 * KIB)
    room = 40 * MIB // LIMITS.archive_ratio + 1 - over - Path("a.zip").stat().st_size
    padded(room)


def padded(room):
    """Bytes between a zip's first entry and the start of the file are no part of any entry."""
    data = Path("a.zip").read_bytes()
    with open("a.zip", "wb") as file:
        file.write(b"PK")
        file.seek(room)
        file.write(data)


def as_downloaded(over):
    Path("a.zip").write_bytes(zipped(SKILL))
    padded(LIMITS.archive_bytes + over - Path("a.zip").stat().st_size)


def with_entries(pack, over):
    Path("a.zip").write_bytes(pack(SKILL, *((f"{n}.md", "") for n in range(LIMITS.archive_entries - 2 + over))))


def with_paths(over):
    """Folders that only the paths of deep files name."""
    deep = "/".join(["d" * 60] * 60)
    count = LIMITS.archive_directory_bytes // sum(46 + 4 + 61 * depth for depth in range(61)) + over
    Path("a.zip").write_bytes(zipped(SKILL, *((f"{number:04}/{deep}", "") for number in range(count))))


def header(kind, content=b"", name="a"):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(content)
    return info.tobuf(tarfile.USTAR_FORMAT) + content + bytes(-len(content) % 512)


def write_tar(*blocks):
    skill = header(tarfile.REGTYPE, SKILL[1].encode(), SKILL[0])
    Path("a.zip").write_bytes(gzip.compress(b"".join([*blocks, skill, bytes(1024)]), 1))


def with_header(over, filler=b"x"):
    size = LIMITS.tar_header_bytes + over
    write_tar(header(tarfile.XHDTYPE, (b"%d comment=" % size).ljust(size - 1, filler) + b"\n"))


@pytest.mark.parametrize("over", [0, 1])
@pytest.mark.parametrize(
    ("write", "cause"),
    [
        pytest.param(at_ratio, "100 times", id="ratio"),
        pytest.param(with_paths, "33,554,432", id="paths"),
        pytest.param(with_header, "65,536", id="header"),
        *heavy(
            pytest.param(as_downloaded, "268,435,456", id="download"),
            pytest.param(lambda over: of_size(LIMITS.unpacked_bytes + over, 11 * MIB), "1,073,741,824", id="unpacked"),
            pytest.param(lambda over: with_entries(zipped, over), "100,000", id="zip entries"),
            pytest.param(lambda over: with_entries(tarred, over), "100,000", id="tar entries"),
        ),
    ],
)
def test_an_archive_at_and_past_each_limit(forks, write, cause, over):
    write(over)
    assert len(listed(forks, "a.zip", refused_for=over and cause, caps=IN_TIME)) == 1 - over


def with_global_headers():
    records = [b"".join(b"12 k%02d%04d=\n" % (block, n) for n in range(5_000)) for block in range(20)]
    folders = [header(tarfile.DIRTYPE, name=str(number)) for number in range(20_000)]
    write_tar(*(header(tarfile.XGLTYPE, each) for each in records), *folders)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        pytest.param(lambda: write_tar(header(tarfile.XHDTYPE, b"1" * 30 * MIB)), "65,536", id="a long header"),
        pytest.param(lambda: with_header(0, b"1"), "damaged", id="a value of digits"),
        pytest.param(lambda: write_tar(header(tarfile.XHDTYPE, b"2 " * 32_000 + b"=")), "damaged", id="overlaps"),
        pytest.param(with_global_headers, "33,554,432", id="global headers"),
    ],
)
def test_headers_that_the_library_would_take_minutes_over_are_refused(forks, write, cause):
    write()
    assert not listed(forks, "a.zip", refused_for=cause)


def chain(length, filler=""):
    """Links from `0` on, of which the last leads to the skill's `SKILL.md`."""
    return [(f"pdf/{n}", filler + (str(n + 1) if n + 1 < length else "SKILL.md"), LINK) for n in range(length)]


def test_a_chain_of_symlinks_is_followed_up_to_the_limit(forks):
    Path("a.zip").write_bytes(zipped(SKILL, *chain(LIMITS.link_hops + 1)))
    forks.admit("docs", "a.zip")
    assert forks.run("load", "docs:pdf", "1").stdout == SKILL[1]
    forks.run("load", "docs:pdf", "0", code=4)


def test_many_symlinks_into_one_long_chain(forks):
    links = [(f"other/{number}", "../pdf/0", LINK) for number in range(5_000)]
    Path("a.zip").write_bytes(zipped(SKILL, *chain(LIMITS.link_hops - 1, "./" * 2_000), *links))
    assert listed(forks, "a.zip") == ["docs:pdf"]


@pytest.mark.parametrize("over", [0, 1])
def test_a_marketplace_at_and_past_the_limit(forks, over):
    write_skill("skills", "skills/pdf")
    plugins = [{"name": f"p{number}", "skills": [f"./skills/{number or 'pdf'}"]} for number in range(80_000)]
    Path("skills/.claude-plugin").mkdir()
    text = json.dumps({"plugins": plugins}, separators=(",", ":")).ljust(LIMITS.marketplace_bytes + over)
    Path("skills/.claude-plugin/marketplace.json").write_text(text)
    assert listed(forks, "skills") == ["docs:skills/pdf"]
    assert ("4,194,304" in forks.run("servers").stdout) == bool(over)


@pytest.fixture
def web():
    with web_server() as web:
        yield web


def with_index_bytes(web, over):
    """The values that take the most memory for their size."""
    web.index(web.skill("pdf") | {"more": [[[]]] * (LIMITS.site_index_bytes // 6 - 100)})
    web.pages[path] = web.pages[path := f"{WELL_KNOWN}/index.json"].ljust(LIMITS.site_index_bytes + over)
    return 1


def with_skills(web, over):
    web.index(*(web.skill(f"s{number}") for number in range(LIMITS.site_skills + over)))
    return LIMITS.site_skills


def with_redirects(web, over):
    web.index(web.skill("pdf", prefix="/0"), prefix="/0")
    for number in range(hops := LIMITS.redirects + over):
        web.pages[f"/{number + 1}{WELL_KNOWN}/index.json"] = (f"/{number}{WELL_KNOWN}/index.json",)
    web.pages[f"{WELL_KNOWN}/index.json"] = web.pages[f"/{hops}{WELL_KNOWN}/index.json"]
    return 1


def with_site_paths(web, over):
    """Each skill is within its own limits. Empty folders are no files of it."""
    folders = [(f"{'d' * 250}/" * 15 + f"{number:04}/", "") for number in range(2_000)]
    count = LIMITS.archive_directory_bytes // (2_000 * (46 + 3 + 251 * 15 + 4)) + over
    web.index(*(web.skill(f"s{n}", zipped(("SKILL.md", skill_text(f"s{n}")), *folders)) for n in range(count)))
    return count


@pytest.mark.parametrize("over", [0, 1])
@pytest.mark.parametrize(
    ("publish", "cause"),
    [
        (with_redirects, "over 5 times"),
        (with_site_paths, "33,554,432"),
        *heavy((with_index_bytes, "16,777,216"), (with_skills, "10,000")),
    ],
)
def test_a_site_at_and_past_each_limit(forks, web, publish, cause, over):
    count = publish(web, over)
    assert len(listed(forks, f"site+{web.url}", refused_for=over and cause, caps=IN_TIME)) == count * (1 - over)


@pytest.mark.parametrize(
    ("litter", "cause"),
    [
        (lambda over: [(f"__MACOSX/{n}", "") for n in range(LIMITS.site_archive_entries - 1 + over)], "2,048"),
        (lambda over: [(".DS_Store", bytes(LIMITS.site_archive_bytes - len(skill_text("a0")) + over))], "33,554,432"),
    ],
)
def test_one_download_past_a_limit_costs_no_other(forks, web, litter, cause):
    web.index(*(web.skill(f"a{n}", zipped(("SKILL.md", skill_text(f"a{n}")), *litter(n))) for n in (0, 1)))
    forks.run("add", "docs", f"site+{web.url}")
    assert [key for key, status in forks.statuses(caps=QUICKLY).items() if status == "pending"] == ["docs:a0"]
    assert cause in forks.run("servers").stdout
