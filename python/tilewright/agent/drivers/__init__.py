"""The three ways to play the roles: a model behind an endpoint, no model at all, or an MCP client."""
