"""Loading and running pretrained Hugging Face checkpoints."""
