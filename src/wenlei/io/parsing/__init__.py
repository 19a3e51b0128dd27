"""Parsing of labels, spans and timestamps from table cells."""
