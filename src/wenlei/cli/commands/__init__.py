"""One module for each command. Their docstrings and ``help`` strings are the CLI reference."""
