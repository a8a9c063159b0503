"""What a folder or repository lists, in forms that are easy to compare."""

from skillward.limits import LIMITS
from skillward.sources.local import LocalUpstream
from skillward.sources.parsing import parse_source


def local(source):
    return LocalUpstream(parse_source(source), LIMITS)


def uri(path):
    return f"skill://{path}/SKILL.md"


def files_in(listing):
    """The path of every listed file besides each skill's own, from the first segment of its URI."""
    files = (file["uri"] for item in listing.items for file in item["resources"][1:])
    return {file.removeprefix("skill://") for file in files}
