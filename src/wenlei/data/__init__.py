"""In-memory datasets, encoded examples and cross-validation folds."""
