"""Training networks. Only this package imports torch."""
