"""Task heads: the layers that turn a network's features into logits. Losses are in ``neural.objectives``."""
