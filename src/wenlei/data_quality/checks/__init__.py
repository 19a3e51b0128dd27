"""One module for each data check. No check trains a model."""
