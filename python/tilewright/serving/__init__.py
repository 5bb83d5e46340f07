"""Plugins for serving engines. The engines find them by entry point, and nothing here is for importing."""
