"""Saved models and prediction. This package does not require torch."""
