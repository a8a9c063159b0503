"""The host that commands use. It tells what a decision did to the copies on this machine."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from skillward.errors import SkillwardError
from skillward.install.keeping import KeepingHost
from skillward.skill.inert import one_line

if TYPE_CHECKING:
    from skillward.install.reconcile import Report


class CommandHost(KeepingHost):
    copies_left = 0
    """How many copies of stopped skills could not be taken away."""

    def tell_of_copies(self, report: "Report") -> None:
        changes = (f"{each.action.capitalize()} {short(each.folder)}: {each.remark}" for each in report.changes)
        for sentence in (*changes, *report.remarks, *(problem.for_people() for problem in report.problems)):
            click.echo(one_line(sentence), err=True)
        self.copies_left += len(report.problems)

    async def __aexit__(self, kind: object = None, *rest: object) -> None:
        try:
            if kind is None or isinstance(rest[0], SkillwardError | click.exceptions.Exit):
                with suppress(SkillwardError):  # The next process that has the webhook's URL tries again.
                    await self.send_alerts()
        finally:
            await super().__aexit__(kind, *rest)
        if self.copies_left and kind is None:
            raise SkillwardError("The decision stands, but a copy may remain. Mend that, and run `skillward sync`.")


def short(folder: str) -> str:
    """As a person would type it here."""
    for base, prefix in ((os.getcwd(), ""), (os.path.expanduser("~"), "~" + os.sep)):
        if folder.startswith(start := os.path.join(os.path.realpath(base), "")):
            return prefix + folder[len(start) :]
    return folder
