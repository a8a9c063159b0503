"""One skill: all that a model would be given, what changed, and the controls to decide on it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace
from starlette.responses import Response

from skillward.console import lines, text
from skillward.console.displayed_version import displayed_version
from skillward.console.page_request import PageRequest, Part
from skillward.console.queue_filter import QueueFilter
from skillward.console.request_checks import Fields, Refused
from skillward.console.skill_queue import standing
from skillward.errors import UnknownSkill, UsageError
from skillward.host.foresight import rule_against
from skillward.host.inspection import Review
from skillward.limits import LIMITS
from skillward.review import diff
from skillward.review.changes import FileReview
from skillward.review.notes import Note
from skillward.skill import frontmatter
from skillward.skill.entry import digest_json
from skillward.skill.uri import SKILL_FILE

_LOADERS_A_PAGE = 50
_NO_LINES: list[Any] = [None]  # A change without lines still takes a row, for its heading.
# Never SVG, which is a document that can hold script and text. It is shown as source.
_IMAGES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


class Difference(NamedTuple):
    title: str
    change: str
    remark: str
    pairs: list[lines.Pair]
    is_file: bool = True


async def show(request: PageRequest) -> Response:
    console, shown_before = request.console, request.query.get("v")
    skill_id, wait = request.query.get("id", ""), "wait" in request.query
    queue = await console.queue(latest_notes=False)  # Before reading gives the skill a risk, and so another place.
    review = await console.review(skill_id, request.person.actor, reuse=bool(shown_before), wait=wait)
    policy, change = console.host.last_registry.snapshot.policy, review.assessment.change
    skill, chosen = review.skill, QueueFilter.given_in(request.query)
    further = {name: value for name, value in request.query.items() if name != "wait"}
    request.query = Fields({**further, "v": _version(review)})  # For the links to further pages.
    skipped = request.number("loaders") or 0
    loaders = await asyncio.to_thread(
        console.host.audit_tally.loaders, server=skill.server, uri=skill.uri, most=_LOADERS_A_PAGE + 1, skip=skipped
    )
    return await request.page(
        "skill",
        review=review,
        skill=skill,
        served=review.in_service,
        standing=standing(review.in_service or skill),
        displayed_version=displayed_version,
        version=_version(review),
        moved=shown_before not in (None, _version(review)),
        server=await asyncio.to_thread(console.host.server, skill.server),
        loaders=loaders[:_LOADERS_A_PAGE],
        earlier_loaders=skipped + _LOADERS_A_PAGE if len(loaders) > _LOADERS_A_PAGE else None,
        chosen=chosen,
        installed=[
            (machine, copy)
            for machine in await console.host.team.machines(skill.id)
            for copy in machine.copies
            if copy.id == skill.id
        ],
        place=await chosen.place(console.host, queue, skill.id, follower=request.query.get("next")),
        policy=policy,
        against=rule_against(console.host, review, bulk=False),
        sharing=sum(each == change for each in queue.shared.values()) - 1 if skill.id in queue.shared else 0,
        uncounted=(await asyncio.to_thread(console.host.audit_tally.size)).backlog,
        **await asyncio.to_thread(_contents, request, review),
    )


async def image(request: PageRequest) -> Response:
    review = await request.console.review(request.query.get("id", ""), request.person.actor, reuse=True)
    if request.query.get("v") != _version(review):
        raise Refused(409, "The skill has changed", "This image belongs to a version that is no longer offered.")
    file = _file(review, request.query.get("file", ""))
    if not (media_type := _image_type(file)):
        raise Refused(415, "No preview", "Only PNG, JPEG, GIF and WebP files are shown as images.")
    return Response(file.data, media_type=media_type)


def _version(review: Review) -> str:
    """Goes in the links between a skill's pages, so that a change between two of them is noticed."""
    return digest_json(replace(review.skill.seen, inspected=False, denied=False, named=False))[-24:]


def changes_part(request: PageRequest, review: Review) -> Part[tuple[Difference, lines.Pair | None]]:
    """The page of the diff that was asked for."""
    _check_length(review, *(each for each in review.files if each.change != "same"))
    rows = [(each, pair) for each in _differences(review, _by_path(review)) for pair in each.pairs or _NO_LINES]
    return request.part(rows, lines.ROWS_A_PAGE)


def _by_path(review: Review) -> dict[str, list[Note]]:
    notes = defaultdict(list)
    for note in review.notes:
        notes[note.path].append(note)
    return notes


def _contents(request: PageRequest, review: Review) -> dict[str, Any]:
    notes = _by_path(review)
    changes = sum(each.change != "same" for each in review.files) + sum(t.change != "same" for t in review.tools)
    values: dict[str, Any] = {"notes": notes, "changes": changes, "file": None, "tree": list(_tree(review))}
    values["paths"] = {each.path for each in review.files}
    if not review.files:
        return {**values, "view": None}
    if changes and "file" not in request.query:
        return {**values, "view": "changes", "part": changes_part(request, review)}
    file = _file(review, request.query.get("file", SKILL_FILE))
    _check_length(review, file)
    renders = file.text is not None and file.path.lower().endswith(".md") and file.size <= LIMITS.rendered_bytes
    values |= {"file": file, "renders": renders, "is_image": bool(_image_type(file))}
    if file.text is not None and renders and request.query.get("view") == "rendered":
        return {**values, "view": "rendered", **_rendering(file.text)}
    spelled = (
        file.text is None and bool(file.data) and (request.query.get("view") == "bytes" or file.legible is not None)
    )
    values["spelled"] = spelled
    text = (file.data or b"").decode(errors="backslashreplace") if spelled else file.text or ""
    source = lines.source_rows(text, notes[file.path])
    line = request.number("line") or 1
    index = next((index for index, row in enumerate(source) if row.number == line), 0)
    return {**values, "view": "source", "part": request.part(source, lines.ROWS_A_PAGE, holding=index)}


def _check_length(review: Review, *files: FileReview) -> None:
    """Each line costs far more here than it cost the server to send."""
    count = sum((data or b"").count(b"\n") for file in files for data in (file.data, file.approved))
    if count > LIMITS.console_lines:
        remedy = f"Read it with `skillward show {review.skill.id} --all`."
        raise UsageError(f"That is {count:,} lines, and the console shows up to {LIMITS.console_lines:,}. {remedy}")


def _rendering(source: str) -> dict[str, object]:
    """Frontmatter stays source, since its comments reach a model too."""
    try:
        body = frontmatter.split(source).body
    except frontmatter.FrontmatterError:
        body = source
    head = source[: len(source) - len(body)].replace("\r\n", "\n").rstrip("\n")
    return {"head": head, "rendering": text.rendered(body)}


def _file(review: Review, path: str) -> FileReview:
    if file := review.file(path):
        return file
    raise UnknownSkill(f"This version of {review.skill.id} has no file {path!r:.200}. Open the skill from the queue.")


def _image_type(file: FileReview) -> str | None:
    data = file.data or b""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((media_type for start, media_type in _IMAGES.items() if data.startswith(start)), None)


def _tree(review: Review) -> Iterator[tuple[str, list[FileReview]]]:
    folders = defaultdict(list)
    for file in review.files:
        folders[file.path.rpartition("/")[0]].append(file)
    yield from sorted(folders.items())


def _differences(review: Review, notes: dict[str, list[Note]]) -> Iterator[Difference]:
    for file in review.files:
        if file.change != "same":
            yield Difference(file.path, file.change, _remark(file), lines.diff_rows(file.hunks, notes[file.path]))
    for tool in review.tools:
        if tool.change != "same":
            yield Difference(f"Tool {tool.name}", tool.change, "", lines.diff_rows(tool.hunks), is_file=False)


def _remark(file: FileReview) -> str:
    if file.failure:
        return f"Not verified: {file.failure.for_people()}"
    if file.data is not None and file.text is None:
        how = "other bytes are spelled as in \\xe9" if file.legible is not None else "there is no line diff"
        return f"It is not UTF-8 text, so {how}."
    if file.change != "added" and file.approved is None:
        return "The approved bytes were never inspected or loaded, so there is nothing to compare with."
    if file.approved and file.data and diff.line_endings_only(file.approved, file.data):
        return "Line endings only."
    return "" if file.hunks else "No line differs: the file is empty or not text, or only its final newline changed."
