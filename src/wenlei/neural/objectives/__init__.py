"""Training objectives: batch construction, loss and validation for each task."""
