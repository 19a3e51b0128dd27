"""Training, validation and calibration, independent of the model family."""
