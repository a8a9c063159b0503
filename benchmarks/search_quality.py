"""How often search puts the right skill among the first results.

    python benchmarks/search_quality.py FOLDER
    SKILLWARD_SEARCH=semantic python benchmarks/search_quality.py FOLDER

The data is from MetaTool (HowieHwong/MetaTool, MIT licence), whose tools stand in for skills, and is not included here.
FOLDER holds `tools.json`, an object of names and descriptions, and `queries.csv`, with the columns Query and Tool.

Ranking methods were compared on queries 1, 3, 5 and so on. The others are held out.
"""

import argparse
import csv
import json
import re
from pathlib import Path

from skillward.catalog.search.finding import Document, Index
from skillward.catalog.search.words import spaced
from skillward.errors import SkillwardError

# Tool names are not legal skill names, and the way they are made legal decides which words they keep.
NAMINGS = {"LawTool as lawtool": str, "LawTool as law-tool": spaced}


def metatool(about: str) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """From the folder on the command line: the tools' descriptions by name, and each query with its tool."""
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    try:
        tools = json.loads((folder / "tools.json").read_bytes())
        with (folder / "queries.csv").open(encoding="utf-8-sig", newline="") as file:
            queries = [(row["Query"], row["Tool"]) for row in csv.DictReader(file)]
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"{type(error).__name__}: {error}")
    if unknown := {name for _, name in queries} - tools.keys():
        parser.error(f"tools.json has no tool {min(unknown)!r}, which a query names.")
    return tools, queries


def main() -> None:
    tools, named = metatool(__doc__)
    positions = {name: position for position, name in enumerate(tools)}
    queries = [(query, positions[name]) for query, name in named]
    try:
        indexes = {
            title: Index([Document(re.sub("[^a-z0-9]+", "-", split(name).lower()), tools[name]) for name in tools])
            for title, split in NAMINGS.items()
        }
    except SkillwardError as error:
        raise SystemExit(f"error: {error}") from None

    print(f"{len(tools):,} skills and {len(queries):,} queries from MetaTool (HowieHwong/MetaTool, MIT)\n")
    print("| Search | Names | Queries | First | Top five |\n|---|---|---|---|---|")
    for title, index in indexes.items():
        results = [(right, index.search(query, 5).positions) for query, right in queries]
        for part, rows in {"compared on": results[::2], "held out": results[1::2], "all": results}.items():
            first, five = (sum(right in found[:n] for right, found in rows) / max(len(rows), 1) for n in (1, 5))
            print(f"| {'semantic' if index.semantic else 'keywords'} | {title} | {part} | {first:.1%} | {five:.2%} |")


if __name__ == "__main__":
    main()
