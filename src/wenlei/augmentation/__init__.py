"""Label-preserving text transformations."""
