"""Helpers with no knowledge of text classification."""
