"""One module for each network architecture, and the layers and settings that they share."""
