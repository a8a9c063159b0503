"""`audit`."""

import sys
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from skillward.cli.terminal import interruptible, say, tell, to_json, with_host
from skillward.errors import UsageError
from skillward.host.host import BaseHost
from skillward.phrases import counted
from skillward.skill.inert import one_line
from skillward.store.audit import verification
from skillward.store.audit.archive import Archive
from skillward.store.audit.chain import Chain


@click.command()
@click.argument("archives", nargs=-1, type=click.Path(path_type=Path), metavar="[ARCHIVE]...")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.option("--verify", is_flag=True, help="Recompute the hash chain, and print its head.")
@click.option("--head", help="A head that --verify printed earlier, to detect a shortened or rewritten audit.")
@click.option("--alone", is_flag=True, help="Verify the archives without the database.")
@click.option("--prune", metavar="DATE", help="Move the records from before this day or time, in UTC, to an archive.")
@click.option("--to", type=click.Path(path_type=Path), metavar="FILE", help="The archive file that --prune creates.")
def audit_command(
    archives: tuple[Path, ...],
    as_json: bool,
    verify: bool,
    head: str | None,
    alone: bool,
    prune: str | None,
    to: Path | None,
) -> None:
    """Print the record, oldest first, verify it, or prune it. Contacts no server.

    Given archives, it prints those instead, or verifies them together with the database.
    """
    verify = verify or alone or head is not None
    if prune is not None or to:
        if prune is None or not to or verify or archives:
            raise UsageError("Pruning takes --prune DATE and --to FILE, and no other option but --json.")
        _prune(before=_moment(prune), to=to, as_json=as_json)
    elif alone:
        if not archives:
            raise UsageError("--alone verifies archives. Name at least one.")
        _report(verification.verify(None, head, [*map(Archive, archives)]), as_json)
    elif verify:
        _verify(head=head, archives=archives, as_json=as_json)
    elif archives:
        for archive in sorted(map(Archive, archives), key=Archive.order):
            _print(archive.records(), as_json)
    else:
        _print_database(as_json=as_json)


@with_host
async def _print_database(host: BaseHost, as_json: bool) -> None:
    _print(host.audit(), as_json)


@with_host
async def _verify(host: BaseHost, head: str | None, archives: tuple[Path, ...], as_json: bool) -> None:
    with interruptible():
        _report(host.verify_audit(head, archives=archives), as_json)


@with_host
async def _prune(host: BaseHost, before: datetime, to: Path, as_json: bool) -> None:
    with interruptible():
        pruned = host.prune_audit(before, to)
    if as_json:
        return click.echo(to_json(pruned._asdict()))
    if not pruned.records:
        return say("No record is that old, so no archive was written.")
    say(f"Moved {pruned.moved:,} records to {to}." if pruned.moved else f"Its records were already moved to {to}.")
    say(f"Head of the archive: {pruned.head}")
    return tell("Keep the file: it is now the only copy of those records.")


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip())
    except ValueError:
        raise UsageError("--prune takes a day or a time, such as 2026-07-28 or 2026-07-28T09:00.") from None


def _report(chain: Chain, as_json: bool) -> None:
    if as_json:
        return click.echo(to_json(chain._asdict() | ({"earlier": chain.earlier} if chain.earlier else {})))
    say(f"The chain of {counted(chain.records, 'record')} is intact.")
    if chain.earlier:
        say(f"{chain.earlier:,} earlier records were pruned. Name their archives to verify those too.")
    say(f"Head: {chain.head or 'none yet'}")
    return tell("Keep the head somewhere else, and give it to --head next time.")


def _print(records: Iterable[dict[str, Any]], as_json: bool) -> None:
    sys.stdout.writelines(f"{to_json(record) if as_json else _line(record)}\n" for record in records)
    sys.stdout.flush()


def _line(record: dict[str, Any]) -> str:
    detail = record["detail"]
    words = [record[key] for key in ("time", "actor", "event", "outcome", "rule", "server", "uri")]
    words += [record["fingerprint"][7:19], *(detail.get(key) for key in ("name", "path", "tool", "source", "reason"))]
    if isinstance(grants := detail.get("revoked") or detail.get("grants"), list) and grants:
        verb = (
            "revoked" if record["event"] == "revoke" else "would grant" if record["outcome"] == "waiting" else "granted"
        )
        words.append(f"{verb} {', '.join(map(str, grants))}")
    if isinstance(vote := detail.get("waiting"), dict) and isinstance(asked := vote.get("grants"), list) and asked:
        words.append(f"would grant {', '.join(map(str, asked))}")
    remarks = [
        "  (further changes today are not recorded)" * bool(detail.get("last_today")),
        "  (unattended)" * bool(detail.get("unattended")),
        "  (not inspected)" * (detail.get("inspected") is False),
        f"  (record {record['id']} is damaged)" * ("damaged" in record),
    ]
    return one_line("  ".join(str(word) for word in words if word) + "".join(remarks))
