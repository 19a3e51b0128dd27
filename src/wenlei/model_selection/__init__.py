"""Automatic model search, ensembles, cascades and teacher outputs."""
