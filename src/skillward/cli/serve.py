"""`skillward serve`."""

from collections import Counter

import click

from skillward.catalog.view import View
from skillward.cli.listen import http_options, require_loopback
from skillward.server.address import Address
from skillward.skill.findings import Finding
from skillward.skill.inert import one_line


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@click.command("serve")
@click.argument("sources", metavar="FOLDER_OR_GIT...", nargs=-1, required=True)
@http_options()
@click.option("--public", is_flag=True, help="Let --http listen beyond loopback, for anyone to read.")
@click.option("--strict", is_flag=True, help="Repair nothing: leave out each skill that breaks the format.")
def serve_command(sources: tuple[str, ...], http: Address | None, public: bool, strict: bool) -> None:
    """Publish folders, or git repositories as git+URL[@REF], over MCP. Edits on disk show at once."""
    if not public:
        require_loopback(http, remedy="To publish these skills to anyone who can reach it, add --public.")
    from skillward.publish.catalog import PublishedCatalog

    severities: Counter[str] = Counter()

    def report(finding: Finding) -> None:
        severities[finding.severity] += 1
        click.echo(one_line(finding_line(finding)), err=True)

    def summarise(view: View) -> None:
        found = ", ".join(_counted(count, severity) for severity, count in sorted(severities.items()))
        advice = "" if view.offers else " A skill is a folder with a SKILL.md."
        click.echo(f"Serving {_counted(len(view.offers), 'skill')}{f' ({found})' if found else ''}.{advice}", err=True)

    catalog = PublishedCatalog(sources, strict=strict, report=report)
    from skillward.server.run import run  # Last, so that a wrong source is refused without waiting for the SDK.

    run(catalog, name="skillward", http=http, ready=summarise)


def finding_line(finding: Finding) -> str:
    place = f"{finding.place}: " if finding.place else ""
    return f"{place}{finding.severity}: {finding.message}{f'; {finding.fix}' if finding.fix else ''} [{finding.rule}]"
