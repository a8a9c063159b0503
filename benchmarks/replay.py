"""Replay a repository's last commits through a running gateway, and hold what it serves and shows against git.

After each commit the repository is hidden. Every file of every approved skill must then come from the gateway as it was
approved, and a reviewer in another home must get a true diff of each update. That reviewer approves what waits after
every second commit, so some diffs span two. At the end the repository is deleted, and a new gateway must serve too.
"""

import argparse
import asyncio
import base64
import hashlib
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path
from time import monotonic

from benchmarks.bench import BenchError
from benchmarks.calls import Call
from benchmarks.history import History
from benchmarks.homes import LABEL, environment_of, gateway
from skillward import FileReview, Host, Review, Skill

_GRANTS = ("exec", "allowed-tools")
_CATCH_UP_SECONDS = 30


class Replay:
    """Any departure from git raises `BenchError`. `figures` counts what was checked."""

    def __init__(self, history: History, scratch: Path, database_url: str | None = None) -> None:
        self.figures = Counter[str]()
        self._history, self._scratch, self._database_url = history, scratch, database_url
        self._approved: dict[str, tuple[Skill, str]] = {}  # By id, with the commit at which it was approved.

    async def run(self) -> None:
        history, home = self._history, self._scratch / "gateway"
        environment = environment_of(home) | {"SKILLWARD_DATABASE_URL": self._database_url or ""}
        async with AsyncExitStack() as stack:
            poller = await stack.enter_async_context(Host(home, database_url=self._database_url))
            history.move_to(history.commits[0])
            await poller.add(LABEL, f"git+{history.folder.as_uri()}")
            port, _ = stack.enter_context(gateway(environment))
            for number, commit in enumerate(history.commits):
                await self._step(poller, port, commit, approving=number % 2 == 0)
            self.figures["commits replayed"] = len(history.commits) - 1
            shutil.rmtree(history.folder)
            self.figures["files served after the repository was deleted"] = self._read_all(port)
        with gateway(environment) as (port, _):
            self.figures["files served by a new gateway after that"] = self._read_all(port)
        self.figures["skills approved at the end"] = len(self._approved)

    async def _step(self, poller: Host, port: int, commit: str, *, approving: bool) -> None:
        history = self._history
        before = {skill.id: skill.candidate.fingerprint for skill in await poller.list(refresh=False)}
        history.move_to(commit)
        for failure in (await poller.refresh()).values():  # The gateway would ask by itself, but only once a minute.
            raise BenchError(failure.for_people())
        hidden = history.folder.rename(history.folder.with_suffix(".hidden"))
        async with self._reviewer() as reviewer:
            skills = {skill.id: skill for skill in await reviewer.list(refresh=False)}
            for skill_id, (approved, _) in self._approved.items():
                if (skills[skill_id].status, skills[skill_id].fingerprint) != ("approved", approved.fingerprint):
                    raise BenchError(f"a commit took {skill_id} out of service")
            self.figures["files served as approved"] += self._read_all(port)
            reviews = [await reviewer.inspect(skill) for skill in skills.values() if skill.update]
            hidden.rename(history.folder)
            for review in reviews:
                self._check_diff(review, commit)
            news = [review for review in reviews if before[review.skill.id] != review.skill.fingerprint]
            self.figures["commits that changed an approved skill"] += bool(news)
            self.figures["withdrawn skills kept in service"] = sum(skill.withdrawn for skill in skills.values())
            if approving:
                waiting = [skill.candidate for skill in skills.values() if skill.update or skill.status == "pending"]
                for skill in await reviewer.approve(*waiting, grants=_GRANTS):
                    self._approved[skill.id] = skill, commit
                await self._until_listed(port)

    def _reviewer(self) -> Host:
        """A new home each time, which shares nothing but the database."""
        home = Path(tempfile.mkdtemp(prefix="reviewer-", dir=self._scratch))
        if not self._database_url:
            (home / "skillward.db").symlink_to(self._scratch / "gateway/skillward.db")
        return Host(home, database_url=self._database_url, actor="reviewer")

    async def _until_listed(self, port: int) -> None:
        wanted, deadline = {skill.fingerprint for skill, _ in self._approved.values()}, monotonic() + _CATCH_UP_SECONDS
        while True:
            pages = [Call("skills/list", {}).over_http(port)]
            while cursor := pages[-1].get("nextCursor"):
                pages.append(Call("skills/list", {"cursor": cursor}).over_http(port))
            if {entry["_meta"]["skillward/fingerprint"] for page in pages for entry in page["skills"]} == wanted:
                return
            if monotonic() > deadline:
                raise BenchError("the gateway does not list what was approved")
            await asyncio.sleep(0.05)

    def _read_all(self, port: int) -> int:
        files = [file for skill, _ in self._approved.values() for file in skill.entry.files]
        for file in files:
            uri = file.uri.replace("skill://", f"skill://{LABEL}/", 1)
            [content] = Call("resources/read", {"uri": uri}).over_http(port)["contents"]
            data = content["text"].encode() if "text" in content else base64.b64decode(content["blob"])
            if f"sha256:{hashlib.sha256(data).hexdigest()}" != file.digest:
                raise BenchError(f"{uri} was not served as it was approved")
        return len(files)

    def _check_diff(self, review: Review, commit: str) -> None:
        history, (approved, approved_at) = self._history, self._approved[review.skill.id]
        assert approved.approval
        folder = approved.approval.version.traits.folder or ""
        old, new = history.files(approved_at, folder), history.files(commit, folder)
        counts = history.changed_lines(approved_at, commit, folder)
        shown = {file.path: file for file in review.files if file.change != "same"}
        differing = {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}
        if review.failure or shown.keys() != differing:
            raise BenchError(f"{approved.id}: git changes {sorted(differing)}, and the review {sorted(shown)}")
        for path, file in shown.items():
            if path == "SKILL.md" and (file.approved, file.data) != (old[path], new[path]):
                self.figures["changed SKILL.md files whose frontmatter was repaired"] += 1
                true = [_body(file.approved), _body(file.data)] == [_body(old[path]), _body(new[path])]
                true = true and _is_true_diff(file, None)
            else:
                true = (file.approved, file.data) == (old.get(path), new.get(path))
                true = true and _is_true_diff(file, counts[path])
            if not true:
                raise BenchError(f"{approved.id}: the diff of {path} is not that of git")
        self.figures["updates with a true diff"] += 1
        self.figures["changed files in them"] += len(shown)


def _body(skill_file: bytes | None) -> bytes:
    return (skill_file or b"").partition(b"\n---")[2]


def _is_true_diff(file: FileReview, most_lines: int | None) -> bool:
    """Whether the hunks lead from the approved text to the new one, in no more lines than git needs."""
    try:
        old, new = (_lines(data) for data in (file.approved, file.data))
    except UnicodeDecodeError:
        return True  # Its bytes were compared, and it has no lines.
    lines = [line for hunk in file.hunks for line in hunk]
    removed = {line.old: line.text for line in lines if line.mark == "-"}
    added = {line.new: line.text for line in lines if line.mark == "+"}
    kept_old = [text for number, text in old.items() if number not in removed]
    kept_new = [text for number, text in new.items() if number not in added]
    quoted = removed.items() <= old.items() and added.items() <= new.items()
    return quoted and kept_old == kept_new and (most_lines is None or len(removed) + len(added) <= most_lines)


def _lines(data: bytes | None) -> dict[int, str]:
    text = (data or b"").decode().replace("\r\n", "\n")
    return dict(enumerate(text.removesuffix("\n").split("\n") if text else [], 1))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    parser.add_argument("repository", type=Path, metavar="REPOSITORY", help="a clone or a git directory")
    parser.add_argument("--commits", type=int, default=25, help="how many to replay; 25 by default")
    options, start = parser.parse_args(), monotonic()
    if options.commits < 1:
        parser.error("--commits must be at least 1")
    with tempfile.TemporaryDirectory(prefix="skillward-replay-") as scratch:
        try:
            history = History(options.repository, options.commits, Path(scratch, "skills.git"))
            asyncio.run((replay := Replay(history, Path(scratch))).run())
        except BenchError as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
    print(f"No approved skill went out of service. The replay took {monotonic() - start:.0f} s.\n")
    print("| Measure | Count |\n|---|--:|")
    for title, count in {**replay.figures, "blobs absent from the clone": len(history.absent_blobs)}.items():
        print(f"| {title[0].upper()}{title[1:]} | {count:,} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
