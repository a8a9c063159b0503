"""Why two sets of files are not the same, in a line."""

from collections.abc import Iterable, Mapping

from skillward.skill.entry import Entry

_MOST_NAMED = 10


def changed_paths(old: Mapping[str, object], new: Mapping[str, object], *, changed: str = "changed") -> list[str]:
    """Each path whose digest differs, as in `notes.md (added)`."""
    return [
        f"{path} ({'deleted' if path not in new else changed if path in old else 'added'})"
        for path in sorted(old.keys() | new.keys())
        if old.get(path) != new.get(path)
    ]


def some_of(items: Iterable[str]) -> str:
    listed = [*items]
    more = len(listed) - _MOST_NAMED
    return ", ".join(listed[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def what_differs(old: Entry | None, new: Entry | None) -> str:
    before, after = (
        {path: file.digest for path, file in each.by_path().items()} if each else {} for each in (old, new)
    )
    if paths := changed_paths(before, after):
        return f"these files differ: {some_of(paths)}"
    fields = changed_paths(old.frontmatter if old else {}, new.frontmatter if new else {})
    return (
        f"these frontmatter fields differ: {some_of(fields)}" if fields else "its URI or its index description differs"
    )
