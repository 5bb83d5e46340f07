"""The operator agent, behind `tilewright agent` and `tilewright mcp`. Nothing here is for other programs.

A driver gets artefacts from somewhere and hands them to the orchestrator, which takes each through its gate
in `stages`. Whatever runs code that a driver supplied is one of the `jobs`, which run in the sandbox.
"""
