"""Detection of encodings, headers and column roles."""
