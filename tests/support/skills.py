"""Skills on disk for tests."""

import os
from pathlib import Path

from skillward.sources.files.scan import existing_folder, scan_tree
from skillward.sources.files.tree import DiskTree


def skill_text(name, description="Does one thing well.", body="Follow the steps.\n", extra=""):
    return f"---\nname: {name}\ndescription: {description}\n{extra}---\n{body}"


def write_skill(root, path, files=None, **fields):
    """Write a skill at `root/path`, with `files` mapping paths to text or bytes. Returns its folder."""
    folder = Path(root, path)
    for name, content in {"SKILL.md": skill_text(folder.name, **fields), **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def scan_folder(folder, **options):
    return scan_tree(DiskTree(existing_folder(folder), shown=os.fspath(folder)), **options)
