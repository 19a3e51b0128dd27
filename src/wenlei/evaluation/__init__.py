"""Metrics and error analysis for labelled data."""
