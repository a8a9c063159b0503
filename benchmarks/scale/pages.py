"""The console's main pages on the reviewer's home. The suite `console` has the others, with a long audit."""

from statistics import median

from benchmarks.pages import console
from benchmarks.scale.column import Column, Plain, User


def measure(column: Column, reviewer: User, skill: Plain) -> None:
    with console(reviewer.environment) as browser:
        browser.wait_while("", "Reading goes on")
        browser.wait_while("audit", "still being counted")
        pages = {
            "queue": ("?status=all", "docs:"),
            "search": (f"?status=all&q={skill.name}", skill.id),
            "skill": (f"skill?id={skill.id}", skill.name),
            "servers": ("servers", "skills.git"),
            "machines": ("machines", "Machines"),
            "policy": ("policy", "One person approves"),
            "audit": ("audit", '<td class="time"'),
        }
        for title, (path, proof) in pages.items():
            column.add(f"Console: {title}", median(browser.page(path, proof) for _ in range(column.rounds + 2)))
