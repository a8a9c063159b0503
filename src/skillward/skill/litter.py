"""The files and folders that editors, file managers and language tools leave behind."""

import re
from functools import lru_cache

_NAMES = frozenset(
    (
        # File managers
        *(".ds_store", ".appledouble", ".fseventsd", ".localized", ".spotlight-v100", ".temporaryitems", ".trashes"),
        *("__macosx", "icon\r", "$recycle.bin", "desktop.ini", "ehthumbs.db", "thumbs.db", ".directory", "@eadir"),
        # Editors. Vim creates `4913` to learn whether it may write to a folder.
        *(".idea", ".vs", ".vscode", ".netrwhist", "4913"),
        # Language tools
        *("__pycache__", ".coverage", ".hypothesis", ".ipynb_checkpoints", ".mypy_cache", ".nox", ".pytest_cache"),
        *(".ruff_cache", ".tox", ".venv", "node_modules", ".eslintcache", ".rhistory"),
    )
)
_STARTS = ("._", ".#", "~$", ".~lock.", ".goutputstream-", ".fuse_hidden", ".nfs0", ".trash-")
_ENDINGS = (
    *("~", ".swp", ".kate-swp", ".crswap", "___jb_old___", "___jb_tmp___"),
    *(".pyc", ".pyo", ".egg-info"),
    *(":zone.identifier", "\uf03azone.identifier"),  # WSL stores the colon as a private-use character.
)
_DISPOSABLE = (".ds_store", "desktop.ini", "thumbs.db", "__pycache__", ".eslintcache", ".venv", "node_modules")
_SWAP_OR_AUTOSAVE = re.compile(r"(?:\..*)?\.sw[a-px]|#.+#", re.DOTALL)


@lru_cache(maxsize=4096)  # A scan asks about every entry, and skills have much the same names.
def is_litter(name: str) -> bool:
    """Whether one name in a path is that of litter. Unless git tracks it, litter is no part of a skill."""
    name = name.lower()
    return (
        name in _NAMES
        or name.startswith(_STARTS)
        or name.endswith(_ENDINGS)
        or (name.startswith((".", "#")) and _SWAP_OR_AUTOSAVE.fullmatch(name) is not None)
    )


def is_disposable(name: str) -> bool:
    """Whether it is litter that a program makes again. An editor's settings, backups and swap files are a person's."""
    name = name.lower()
    if name.startswith("._"):  # macOS keeps a file's attributes in one of these, on a disk that cannot.
        return True
    return is_litter(name) and (name in _DISPOSABLE or name.endswith((".pyc", ".pyo", ".egg-info", "_cache")))
