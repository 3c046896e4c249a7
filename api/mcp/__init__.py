"""The bus tools as an MCP server."""
