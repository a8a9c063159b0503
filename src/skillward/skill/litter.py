"""The files and folders that editors, file managers and language tools leave behind."""


def is_litter(name: str) -> bool:
    """By one name in a path. Unless git tracks it, litter is no part of a skill."""
    return name in (".DS_Store", "__pycache__")
