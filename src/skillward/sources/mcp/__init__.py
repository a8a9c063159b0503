"""A bounded MCP client for both discovery forms."""
