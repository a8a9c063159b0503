"""A git repository as an `Upstream` whose cost follows what has changed, also from one process to the next."""

import asyncio
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from skillward.errors import UnknownSkill
from skillward.limits import Limits
from skillward.skill.uri import SKILL_FILE, file_uri, skill_path
from skillward.source import Source
from skillward.sources.editions import Editions
from skillward.sources.files.disk import ReadFailed
from skillward.sources.files.git import GitTree, advertised, may_be_commit, scratch
from skillward.sources.files.kept import Kept, unchanged_files
from skillward.sources.files.leftovers import names_in
from skillward.sources.files.placement import Placed, place
from skillward.sources.files.scan import scan_tree
from skillward.sources.files.skill_files import FoundFile
from skillward.sources.files.threads import in_thread
from skillward.sources.files.walk import ancestors
from skillward.sources.local import LocalUpstream, read_files
from skillward.sources.upstream import Listing

Contents = dict[str, dict[str, bytes]]


class _Whole(NamedTuple):
    """A fetch whose files are all in its tree's spool."""

    served: Mapping[str, Placed]
    tree: GitTree

    def files_of(self, skill_id: str) -> tuple[FoundFile, ...]:
        return self.served[skill_id].files if skill_id in self.served else ()


class RepositoryUpstream(LocalUpstream):
    def __init__(self, source: Source, limits: Limits, editions: Editions, folder: Path) -> None:
        """`folder` is this source's own, and need not exist yet. The mark of an edition is its commit."""
        super().__init__(source, limits)
        self._commits, self._folder = editions, folder.absolute()
        self._edition: str | None = None  # What the source has last told this process.
        self._is_pinned = False
        self._files: _Whole | Kept | None = None  # Of that edition.
        self._fetching = asyncio.Lock()

    async def is_at(self, edition: str) -> bool:
        if not (commit := self._commits.mark_of(edition)):
            return False
        async with self._fetching:
            if self._is_pinned:
                return edition == self._edition
            with self._reading():
                now = await in_thread(self._advertised)
            ref = self._source.ref or "HEAD"
            is_pinned = now is None and may_be_commit(ref) and commit.startswith(ref.lower())
            if now != commit and not is_pinned:
                return False
            if edition != self._edition:
                self._edition, self._files = edition, None
            self._is_pinned = is_pinned
            return True

    async def listing(self) -> Listing:
        async with self._fetching:
            return await self._fetched()

    async def read(self, uri: str) -> bytes:
        files = await self._current()
        for root in ancestors(uri):
            skill = f"{root}/{SKILL_FILE}"
            for file in files.files_of(skill_path(skill)) if "://" in root else ():
                if file_uri(root, file.path) == uri:
                    with suppress(KeyError):
                        return (await self.read_skills({skill: [file.path]}))[skill][file.path]
        raise UnknownSkill("The source has no such file, or the file has changed since it was listed.")

    async def read_skills(self, wanted: Mapping[str, Collection[str]]) -> Contents:
        files = await self._current()
        if (found := await self._read_from(files, wanted)) is None:
            found = await self._read_from(await self._current(whole=True), wanted)
        assert found is not None
        return found

    async def close(self) -> None:
        self._files = None
        await super().close()

    async def _current(self, *, whole: bool = False) -> _Whole | Kept:
        if self._files and not whole:  # A slow source must not hold up what can be read without it.
            return self._files
        async with self._fetching:
            if whole and not isinstance(self._files, _Whole):
                await self._fetched(whole=True)
            if not self._files and self._edition:
                self._files = await asyncio.to_thread(Kept.open, self._folder / self._edition)
            if not self._files:
                await self._fetched()
            assert self._files
            return self._files

    async def _read_from(self, files: _Whole | Kept, wanted: Mapping[str, Collection[str]]) -> Contents | None:
        """None if what was kept is gone or damaged."""

        def read(checkpoint: Callable[[], None]) -> Contents | None:
            if isinstance(files, _Whole):
                return read_files(files.served, files.tree, wanted)
            chosen = [
                (uri, f) for uri, paths in wanted.items() for f in files.files_of(skill_path(uri)) if f.path in paths
            ]
            if (contents := files.read([file for _, file in chosen], self._limits, checkpoint)) is None:
                return None
            found: Contents = {uri: {} for uri in wanted}
            for (uri, file), data in zip(chosen, contents, strict=True):
                found[uri][file.path] = data
            return found

        with self._reading():
            return await in_thread(read)

    async def _fetched(self, *, whole: bool = False) -> Listing:
        with self._reading():
            try:
                listing, self._files, self._is_pinned = await in_thread(partial(self._fetch, whole))
            except MemoryError:
                raise ReadFailed("Cannot allocate memory") from None
        self._edition = listing.edition
        return listing

    def _advertised(self, checkpoint: Callable[[], None]) -> str | None:
        with scratch(self._source, self._limits, checkpoint) as git:
            return advertised(git, self._source)

    def _fetch(self, whole: bool, checkpoint: Callable[[], None]) -> tuple[Listing, _Whole | Kept, bool]:
        """Fetch and scan what the last fetch lacks. Also returns whether the ref is a commit. Blocks."""
        parent = self._writable_folder()
        names = [name for name in names_in(self._folder) if self._commits.mark_of(name) and not whole]
        last = Kept.open(self._folder / names[0]) if names else None
        known = last.skills() if last else {}
        with scratch(self._source, self._limits, checkpoint, parent) as git:
            tree = GitTree.fetch_into(git, self._source, last.earlier(self._limits) if last else None)
            tree.spool_files(but=unchanged_files(tree, known) if known else ())
            scan = scan_tree(tree, known=known, checkpoint=checkpoint)
            placement = place([scan], (), (), {})
            edition = self._commits.of(tree.commit)
            listing = self._listing_of(placement, scan, scan.findings + placement.findings)
            files: _Whole | Kept | None = None
            if parent:
                files = Kept.save(parent / edition, git, tree.commit, scan, placement)
            if not files or not tree.unspooled:
                tree.spool_files()
                files = _Whole(placement.served, tree)
            return msgspec.structs.replace(listing, edition=edition), files, tree.is_pinned

    def _writable_folder(self) -> Path | None:
        """A replica's home may be read-only, and then nothing is kept."""
        with suppress(OSError):
            for folder in (self._folder.parents[1], self._folder.parent, self._folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            return self._folder if os.access(self._folder, os.W_OK) else None
        return None
