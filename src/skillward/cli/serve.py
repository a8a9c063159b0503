"""`skillward serve`."""

import logging
import os
from collections import Counter
from contextlib import closing

import click

from skillward.catalog.view import View
from skillward.cli.hosting import Hosting, hosting_options
from skillward.errors import UsageError
from skillward.phrases import counted
from skillward.skill.findings import Finding

NAME = "skillward"
_LEVELS = {"error": logging.ERROR, "warning": logging.WARNING}

_log = logging.getLogger(__name__)


@click.command("serve")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@hosting_options(labelled=False)
@click.option("--public", is_flag=True, help="Let anyone who can reach --http read, with no sign-in.")
@click.option("--strict", is_flag=True, help="Repair nothing: leave out each skill that breaks the format.")
def serve_command(sources: tuple[str, ...], hosting: Hosting | None, public: bool, strict: bool) -> None:
    """Publish skills over MCP. Edits on disk show at once, and a branch, archive or site is followed.

    SOURCE is a folder, OWNER/REPO[/PATH][@REF], a repository's URL, a .zip, .skill or .tar.gz, or a site.
    """
    if hosting:
        if public and hosting.sign_in:
            raise UsageError("--public lets anyone read. It cannot go with --sign-in, --access or --issuer.")
        remedy = "To publish these skills to anyone who can reach it, add --public."
        tokens_exist = hosting.sign_in is not False and not public and _tokens_exist(needed=bool(hosting.sign_in))
        settings = hosting.decided(tokens_exist=tokens_exist, public=public, remedy=remedy)
    from skillward.sources.files.catalog import PublishedCatalog
    from skillward.sources.parsing import published_source

    published = [published_source(source) for source in sources]
    severities: Counter[str] = Counter()

    def report(finding: Finding) -> None:
        severities[finding.severity] += 1
        _log.log(_LEVELS.get(finding.severity, logging.INFO), "%s", finding_line(finding), extra={"event": "finding"})

    def summarise(view: View) -> None:
        found = ", ".join(counted(count, severity) for severity, count in sorted(severities.items()))
        advice = "" if view.listed else " A skill is a folder with a SKILL.md."
        skills = counted(len(view.listed), "skill")
        _log.info("Serving %s%s.%s", skills, f" ({found})" if found else "", advice, extra={"event": "serving"})

    catalog = PublishedCatalog(published, strict=strict, report=report)
    from skillward.server.runtime.run import Service, run, run_http  # Last, so that a wrong source is refused at once.

    if not hosting:
        run(catalog, name=NAME, http=None, ready=summarise)
        return

    def service(worker: int) -> Service:
        mine = catalog
        if settings.workers > 1:  # They share the key to handles and no open file, and the first reports for all.
            mine = PublishedCatalog(published, strict=strict, report=None if worker else report)
            mine.secret = catalog.secret
        if not settings.sign_in:
            return Service(mine, None, None if worker else summarise)
        from skillward.store.tokens import Tokens, home_database

        return Service(mine, Tokens(home_database()), None if worker else summarise)

    run_http(service, name=NAME, http=hosting.http, settings=settings)


def _tokens_exist(*, needed: bool) -> bool:
    """Also meets a database's faults before any worker does. Unless it is `needed`, none is made or imported."""
    from skillward.store.home import home_folder

    if not needed and not os.environ.get("SKILLWARD_DATABASE_URL") and not any(home_folder().glob("*.db")):
        return False
    from skillward.store.tokens import Tokens, home_database

    with closing(home_database()) as database:
        return Tokens(database).stamp() is not None


def finding_line(finding: Finding) -> str:
    place = f"{finding.place}: " if finding.place else ""
    return f"{place}{finding.severity}: {finding.message}{f'; {finding.fix}' if finding.fix else ''} [{finding.rule}]"
