"""From an MCP client's settings to servers in the config."""
