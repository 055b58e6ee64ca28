"""The `demur` command, one module for each subcommand."""
