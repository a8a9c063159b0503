"""Why two sets of files are not the same, in a line."""

from collections.abc import Mapping

from skillward.phrases import some_of
from skillward.skill.entry import Entry


def changed_paths(old: Mapping[str, object], new: Mapping[str, object], *, changed: str = "changed") -> list[str]:
    """Each path whose digest differs, as in `notes.md (added)`."""
    return [
        f"{path} ({'deleted' if path not in new else changed if path in old else 'added'})"
        for path in sorted(old.keys() | new.keys())
        if old.get(path) != new.get(path)
    ]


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
