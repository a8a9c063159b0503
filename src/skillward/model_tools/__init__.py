"""What a model's tools take and give, written once for the MCP server and for agent runs. Nothing here does I/O."""
