"""Conversion of logits to calibrated probabilities and decisions."""
