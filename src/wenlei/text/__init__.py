"""Text processing without torch: normalization, tokenization, sentence splitting, chunking and fingerprints."""
