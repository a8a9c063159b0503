"""The tree of a source that has to be fetched. Each kind's module is imported only for a source of that kind."""

from collections.abc import Callable

from skillward.limits import LIMITS, Limits
from skillward.source import Source
from skillward.sources.files.tree import Tree
from skillward.sources.pauses import Pauses


def fetch_tree(
    source: Source,
    known: Tree | None,
    checkpoint: Callable[[], None],
    limits: Limits = LIMITS,
    pauses: Pauses | None = None,
) -> Tree:
    """A repository, archive or site as it is now, which is `known` if it has not changed.

    Blocks, and raises `ServerUnreachable`. `checkpoint` is called often, and may raise. A caller that fetches again
    keeps `pauses` between the calls.
    """
    if source.kind == "git":
        from skillward.sources.files.git import GitTree

        return GitTree.fetch(source, known, checkpoint, limits)
    if source.kind == "archive":
        from skillward.sources.files.archive import ArchiveTree

        return ArchiveTree.fetch(source, known, checkpoint, limits, pauses)
    from skillward.sources.files.site import SiteTree

    return SiteTree.fetch(source, known, checkpoint, limits, pauses)


def is_unchanged(source: Source, mark: str, limits: Limits, pauses: Pauses, checkpoint: Callable[[], None]) -> bool:
    """Whether an archive or a site still has the tree with this mark. It costs one request, and downloads no skill.

    Blocks, and raises `ServerUnreachable`.
    """
    if source.kind == "archive":
        from skillward.sources.files.archive import has_version

        return has_version(source, mark.partition(" ")[2], checkpoint, limits, pauses)
    from skillward.sources.files.site import index_mark

    return index_mark(source, checkpoint, limits, pauses) == mark
