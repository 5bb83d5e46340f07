"""The operator author's tools, behind the methods of a kernel and the subcommands."""
