"""Takes the manual's figures again, and writes them into its pages. docs/performance.md has the command."""
