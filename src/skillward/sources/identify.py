from skillward.source import Source
from skillward.sources.parsing import parse_source


async def identify_source(text: str) -> Source:
    return parse_source(text)


def suggested_label(source: Source) -> str:
    return source.location.rstrip("/").rpartition("/")[2].lower()
