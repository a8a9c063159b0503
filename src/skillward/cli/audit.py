"""`audit`."""

import sys
from typing import Any

import click

from skillward.cli.terminal import say, tell, to_json, with_host
from skillward.host.host import BaseHost
from skillward.skill.inert import one_line


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.option("--verify", is_flag=True, help="Recompute the hash chain, and print its head.")
@click.option("--head", help="A head that --verify printed earlier. Shows a cut tail or a recomputed chain too.")
@with_host
async def audit_command(host: BaseHost, as_json: bool, verify: bool, head: str | None) -> None:
    """Print the record, oldest first, or verify it. Contacts no server."""
    if not verify and head is None:
        sys.stdout.writelines(f"{to_json(record) if as_json else _line(record)}\n" for record in host.audit())
        sys.stdout.flush()
        return None
    chain = host.verify_audit(head)
    if as_json:
        return click.echo(to_json(chain._asdict()))
    say(f"The chain of {chain.records:,} records is intact.")
    say(f"Head: {chain.head or 'none yet'}")
    return tell("Keep the head somewhere else, and give it to --head next time.")


def _line(record: dict[str, Any]) -> str:
    detail = record["detail"]
    words = [record[key] for key in ("time", "actor", "event", "outcome", "rule", "server", "uri")]
    words += [record["fingerprint"][7:19], *(detail.get(key) for key in ("path", "tool", "source", "reason"))]
    if isinstance(grants := detail.get("revoked") or detail.get("grants"), list) and grants:
        words.append(f"{'revoked' if record['event'] == 'revoke' else 'granted'} {', '.join(map(str, grants))}")
    remarks = [
        "  (unattended)" * bool(detail.get("unattended")),
        "  (not inspected)" * (detail.get("inspected") is False),
        f"  (record {record['id']} is damaged)" * ("damaged" in record),
    ]
    return one_line("  ".join(str(word) for word in words if word) + "".join(remarks))
