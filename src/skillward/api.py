"""`Host`, as programs get it: the host, with agent runs on top."""

from typing import Unpack

from skillward.agents.run import Run, RunOptions
from skillward.install.keeping import KeepingHost


class Host(KeepingHost):
    """Use it as `async with Host() as host`. `BaseHost` and `KeepingHost` have its arguments and its other methods."""

    def run(self, **options: Unpack[RunOptions]) -> Run:
        """The skills and tools of one agent run. The framework adapters make one for each."""
        return Run(self, options)
