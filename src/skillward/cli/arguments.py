"""Arguments that several commands share."""

import click


class TakesCommand(click.Command):
    """A command whose SOURCE may be `-- COMMAND…`. Its function gets those words as `command`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        if cut == len(args) - 1:
            ctx.fail("Give the server's command after '--'.")
        command = tuple(args[cut + 1 :])
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["command"] = command
        return rest
