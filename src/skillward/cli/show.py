"""`show`, and the rendering of a review that `review` shares."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import click

from skillward.cli.terminal import COLOURS, say, styled, table, to_json, with_host
from skillward.errors import UnknownSkill, UsageError
from skillward.host.host import BaseHost
from skillward.host.inspection import Review
from skillward.phrases import counted, some_of
from skillward.review import diff
from skillward.review.assessment import in_order, in_other_places
from skillward.review.changes import FileReview
from skillward.review.notes import Note
from skillward.skill.inert import visible
from skillward.skill.uri import SKILL_FILE
from skillward.trust.records import Approval, Approver, Denial

_MARK_COLOURS = {"+": "green", "-": "red", " ": None}
_LEVEL_COLOURS = {"high": "red", "low": "yellow"}


@click.command()
@click.argument("skill_id", metavar="ID")
@click.argument("file", required=False)
@click.option("--all", "everything", is_flag=True, help="Print every text file, and the server's other tools, too.")
@click.option("--explain", is_flag=True, help="Add a configured model's guess at what a change or mismatch means.")
@click.option("--json", "as_json", is_flag=True, help="Print an object with its notes and signature, and no content.")
@with_host
async def show_command(
    host: BaseHost, skill_id: str, file: str | None, everything: bool, explain: bool, as_json: bool
) -> None:
    """Inspect a skill, or one FILE of it, and see what changed since it was last approved."""
    if as_json and (file or everything or explain):
        raise UsageError("--json takes no FILE, --all or --explain.")
    review, same = await host.inspect(skill_id), list[Review]()
    if as_json:
        click.echo(to_json(_as_json(review)))
    elif file is None:
        print_review(host, review, whole=everything)
        if review.assessment.change:
            same = await _show_same_change(host, review)
        if everything:
            print_the_rest(review, skill_file=False)
    elif chosen := review.file(file):
        _print_file(chosen)
        _print_change(chosen)
    elif review.files:
        raise UnknownSkill(f"{review.skill.id} has no file {file!r}. `skillward show {review.skill.id}` lists them.")
    if explain:
        from skillward.cli.explain import print_explanation

        await print_explanation(review)
    if review.failure:
        raise review.failure
    # One file says too little about a version to replace the one that this person saw whole.
    if as_json:
        await host.note_listed([review.in_service or review.skill])
    elif file is None:
        await host.note_shown(review, same_change=same)
    if review.unconfirmed:
        raise review.unconfirmed


def _as_json(review: Review) -> dict[str, object]:
    """Of the version under review, which is the update where one waits."""
    skill, served = review.skill, review.in_service or review.skill
    return {
        **{
            field: getattr(served, field)
            for field in ("id", "server", "uri", "name", "status", "fingerprint", "reason")
        },
        **{field: getattr(served, field) for field in ("description", "grants", "waiting", "update")},
        "risk": review.assessment.risk,
        "change": review.assessment.change or None,
        "notes": [note._asdict() for note in review.notes],
        "signature": review.signature.state,
        "signer": review.signature.signer,
        "signature_reason": review.signature.reason,
        "asked": review.asked,
        "earlier_grants": skill.earlier_grants,
        "files": [{"path": file.path, "size": file.size, "change": file.change} for file in review.files],
        "tools": [{"name": tool.name, "change": tool.change} for tool in review.tools],
        "suggested_tools": review.suggested_tools,
        "missing_tools": review.missing_tools,
    }


async def _show_same_change(host: BaseHost, review: Review) -> list[Review]:
    own = review.skill
    updates = host.last_registry.updates(own.server)
    await host.notes.make(updates, down=[own.server] if review.unconfirmed else ())
    if same := await host.same_change(review, among=updates):
        _heading(f"The same change waits in {counted(len(same), 'more skill')}")
        _print_sharers([review, *same], start=1)
        _print_new_notes(same)
        say()
        say(f"`skillward approve {own.id} --same-change` takes these too.")
    return same


def _print_sharers(reviews: Sequence[Review], start: int = 0) -> None:
    """Each skill, and the change again wherever the lines around it differ."""
    table((f"  {each.skill.id}", each.skill.fingerprint[7:19], _sharer(each)) for each in reviews[start:])
    for review, files in list(zip(reviews, in_other_places([each.files for each in reviews]), strict=True))[start:]:
        for file in files:
            _print_change(file, f" of {review.skill.id}")


def _sharer(review: Review) -> str:
    votes = (f"approved {_vote(vote)}" for vote in review.skill.votes)
    return "; ".join([f"risk: {review.assessment.risk}", f"signature: {review.signature.state}", *votes])


def print_shared_change(reviews: Sequence[Review]) -> None:
    say(f"The same change in {len(reviews)} skills", bold=True)
    _print_sharers(reviews)
    _print_tools(reviews[0], only_changed=True)
    _print_new_notes(reviews)


def _print_new_notes(reviews: Sequence[Review]) -> None:
    new = (
        note._replace(path=f"{each.skill.id} {note.path}")
        for each in reviews
        for note in each.notes
        if not note.accepted
    )
    _print_notes(in_order(new), "New review notes")


def print_review(host: BaseHost, review: Review, *, whole: bool = False) -> None:
    """An update opens on its diff. Its text is left out if a reviewer was shown the earlier one, unless `whole`."""
    skill, previous, served, denial = review.skill, review.previous, review.in_service, review.skill.denial
    status = served.status if served else skill.status
    update = styled(", and an update waits", fg=COLOURS["changed"]) if served and served.update else ""
    click.echo(f"{styled(skill.id, bold=True)}  {styled(status, fg=COLOURS[status])}{update}")
    indexed, traits = skill.index_description is not None, skill.standing.version.traits
    facts = {
        "Why": (served or skill).reason,
        "Unconfirmed": review.unconfirmed and "this is the skill as last seen, because its server failed",
        "Server": f"{skill.server} at {host.server(skill.server).source.address}",
        "URI": skill.uri,
        "Plugin": skill.plugin,
        "Repaired": traits.repaired
        and traits.author_head is None
        and "agents would refuse the author's SKILL.md, so an installed copy has the repaired one below",
        "Also named": ", ".join(skill.aliases),
        "In service": served and served.fingerprint,
        "Update" if served else "Fingerprint": skill.fingerprint,
        "Discovery": indexed and "by index alone: only the files below are pinned and can load",
        "Index says": skill.index_description,
        "Last approved": previous and f"{'; '.join(map(_who, previous.approvers))}, as {previous.fingerprint}",
        "Waits with": "; ".join(_vote(vote) for vote in skill.votes),
        "Denied": denial and _who(denial),
        "Signature": review.files and f"{review.signature.state}. {review.signature.reason}",
        "Risk": review.assessment.risk and ", ".join([review.assessment.risk, *review.assessment.kinds]),
        "Same name as": ", ".join(review.collisions),
    }
    table((f"  {name}", fact) for name, fact in facts.items() if fact)
    if not review.files:
        return
    for file in review.files:
        _print_change(file)
    _heading("Frontmatter")
    table((f"  {key}", v if isinstance(v, str) else to_json(v)) for key, v in skill.entry.frontmatter.items())
    _heading("Files")
    table((f"  {file.path}", f"{file.size:>10,} bytes", _file_remark(file)) for file in review.files)
    _heading("Grants asked for")
    for grant, askers in review.asked.items():
        state = "granted" if grant in skill.grants else "not granted"
        state += "; the approved version has it, and what asks is unchanged" * (grant in skill.earlier_grants)
        say(f"  {grant} ({state}): {', '.join(askers)}")
    if not review.asked:
        say("  none")
    _print_tools(review)
    if whole or not (skill.earlier_approval and any(each.inspected for each in skill.earlier_approval.approvers)):
        _print_file(review.files[0])
    _print_notes(review.notes, "Review notes")


def _print_notes(notes: Sequence[Note], title: str) -> None:
    _heading(title)
    for note in notes:
        level = f"{note.level}, accepted" if note.accepted else note.level
        say(f"  [{level}] {note.place}: {note.message}", fg=None if note.accepted else _LEVEL_COLOURS[note.level])
    say(f"  {'' if notes else 'None. '}Matching digests show that a server is consistent, not that it is honest.")


def _vote(vote: Approval) -> str:
    tools = vote.tools if isinstance(vote.tools, str) else " ".join(vote.tools) or "none"
    return f"{_who(vote.approvers[0])}, grants: {' '.join(vote.grants) or 'none'}, tools: {tools}"


def _who(decided: Approver | Denial) -> str:
    return f"{decided.at} by {decided.by}" + (f" ({decided.reason})" if decided.reason else "")


def print_the_rest(review: Review, *, skill_file: bool = True) -> None:
    """With `SKILL.md` if this is an update, which may have shown only its diff."""
    for file in review.files:
        if (file.path != SKILL_FILE or (skill_file and review.skill.earlier_approval)) and file.change != "removed":
            _print_file(file)
    for name, tool in review.other_tools.items():
        _heading(f"Not bound: {name}")
        _print_text(diff.tool_text(tool))


def _heading(text: str) -> None:
    say()
    say(text, bold=True)


def _file_remark(file: FileReview) -> str:
    return f"NOT VERIFIED: {file.failure}" if file.failure else "" if file.change == "same" else file.change


def _print_file(file: FileReview) -> None:
    _heading(file.path)
    if file.legible is not None:
        _print_text(file.legible)
    else:
        say(f"  {_file_remark(file) if file.data is None else f'{file.size:,} bytes that are not text'}")


def _print_text(text: str) -> None:
    """Behind a gutter, so that a skill cannot pass its own lines off as ours."""
    _print_lines(f"{number:>5} | {line}" for number, line in enumerate(diff.lines(text), 1))


def _print_lines(lines: Iterator[str], colour: str | None = None) -> None:
    """Some at a time, since a file may have millions."""
    while some := list(islice(lines, 10_000)):
        text = visible("\n".join(some))
        click.echo(click.style(text, fg=colour) if colour else text)


def _print_change(file: FileReview, whose: str = "") -> None:
    if file.change == "same" or file.failure:
        return
    _heading(f"{file.change.capitalize()}: {file.path}{whose}")
    if file.change != "added" and file.approved is None:
        whole = ", so this is the whole new file" if file.legible else ""
        say(f"  The approved bytes were never inspected or loaded{whole}.")
    elif file.approved and file.data and diff.line_endings_only(file.approved, file.data):
        say("  line endings only")
    elif file.legible is not None and not file.hunks:
        say("  No line differs: the file is empty, or only its final newline changed.")
    if file.data is not None and file.legible is None:
        say("  It is not text, so there is no line diff.")
    _print_hunks(file.hunks)


def _print_hunks(hunks: list[diff.Hunk]) -> None:
    for hunk in hunks:
        first = next(iter(hunk))
        say(f"@@ line {first.new or first.old} @@", fg="cyan")
        for mark, run in groupby(hunk, lambda line: line.mark):
            _print_lines((mark + line.text for line in run), _MARK_COLOURS[mark])


def _print_tools(review: Review, *, only_changed: bool = False) -> None:
    for tool in (tool for tool in review.tools if tool.change != "same" or not only_changed):
        _heading(f"Bound tool: {tool.name}{'' if tool.change == 'same' else f' ({tool.change})'}")
        if tool.definition:
            _print_text(diff.tool_text(tool.definition))
        if tool.change == "changed":
            _print_hunks(tool.hunks)
    if only_changed:
        return
    for name in review.suggested_tools:
        _heading(f"Not bound, but the skill seems to mean it: {name}")
        _print_text(diff.tool_text(review.other_tools[name]))
    if review.suggested_tools:
        names = shlex.quote(
            ",".join([*(tool.name for tool in review.tools if tool.definition), *review.suggested_tools])
        )
        say(f"  To bind these too: skillward approve {review.skill.id} --tools {names}")
    if review.missing_tools:
        _heading("Tools that it says it uses, and would load without")
        say(f"  {some_of(review.missing_tools)}", fg="yellow")
        say("  Bind each with `skillward approve --tools LABEL:TOOL`, after `skillward add` if its server is new.")
    if own := {name: tool for name, tool in review.other_tools.items() if name not in review.suggested_tools}:
        _heading("The server's other tools, which `show --all` prints whole and `approve --tools` can bind")
        table((f"  {name}", str(tool.get("description", ""))) for name, tool in own.items())
