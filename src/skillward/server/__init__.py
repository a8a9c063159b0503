"""A catalog as an MCP server."""
