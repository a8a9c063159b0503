"""The pilot: the acceptance run that a team signs before it trusts a server."""
